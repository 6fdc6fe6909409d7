# Copy to .github/workflows/, and set SPEC and RESULTS.
# requirements.txt must install dntest from your own copy, and DVC's driver for your remote, such as dvc[s3].
# Under Settings > Actions > General, turn on "Allow GitHub Actions to create and approve pull requests".
name: Retrain

on:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

concurrency: ${{ github.workflow_ref }}

defaults:
  run:
    shell: bash

env:
  SPEC: specs/classifier.yaml
  RESULTS: results/classifier
  DVC_NO_ANALYTICS: "1"

jobs:
  retrain:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt
      # Give the job the credentials of your DVC remote here.

      - name: Keep what has changed so far out of the commit, since it may hold a credential
        run: git diff -z --name-only | git update-index --assume-unchanged -z --stdin
      - run: dvc pull --allow-missing
      # Bring in this week's data here, for example with `dvc update`.

      # Exit 1 is a failed gate. After any other failure, the files in RESULTS may be an earlier run's.
      - name: Train and test
        run: |
          dntest sync "$SPEC"
          dntest run "$SPEC" || [ $? = 1 ]
          cat "$RESULTS/summary.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: dntest
          path: |
            ${{ env.RESULTS }}/summary.md
            ${{ env.RESULTS }}/report.html
            ${{ env.RESULTS }}/junit.xml

      - name: Open a pull request with the evidence, red or green
        run: |
          dvc push
          # Of new files, only DVC's and the results are added: any other may be a credential.
          git add --update -- . ':!.dvc/config'
          git ls-files -z --others --exclude-standard -- '*dvc.lock' '*.dvc' '*.gitignore' "$RESULTS" |
            git update-index --add -z --stdin
          if ! git diff --cached --quiet; then
            title="Retrain of $(date +%F): $(sed -n '1s/^#* //p' "$RESULTS/summary.md")"
            git -c user.name="github-actions[bot]" -c user.email="github-actions[bot]@users.noreply.github.com" \
              commit --message "$title"
            git push origin "HEAD:refs/heads/$BRANCH"
            gh pr create --base "$GITHUB_REF_NAME" --head "$BRANCH" --title "$title" --body-file "$RESULTS/summary.md"
          fi
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: retrain/${{ github.run_id }}-${{ github.run_attempt }}

      - run: dntest gate "$SPEC"
