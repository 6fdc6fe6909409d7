# Copy to .github/workflows/. Set SPEC and RESULTS, and give the job the credentials of your DVC remote.
name: Retrain

on:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

concurrency: retrain

env:
  SPEC: specs/classifier.yaml
  RESULTS: results/classifier
  DVC_NO_ANALYTICS: "1"
  BRANCH: retrain/${{ github.run_id }}-${{ github.run_attempt }}

jobs:
  retrain:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt
      - run: dvc pull --allow-missing
      # Bring in this week's data here, for example with `dvc update`.

      # This trains too. The report stage succeeds on a regression, so a red week keeps its evidence.
      - run: dvc repro "$RESULTS/dvc.yaml:report"
      - uses: actions/upload-artifact@v4
        with:
          name: dntest
          path: |
            ${{ env.RESULTS }}/report.html
            ${{ env.RESULTS }}/junit.xml
      - name: Open a pull request with the evidence
        run: |
          cat "$RESULTS/summary.md" >> "$GITHUB_STEP_SUMMARY"
          dvc push
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git switch --create "$BRANCH"
          git add --all
          if ! git diff --cached --quiet; then
            git commit --message "Retrain the model"
            git push origin "$BRANCH"
            gh pr create --head "$BRANCH" --title "Retrain of $(date +%F)" --body-file "$RESULTS/summary.md"
          fi
        env:
          GH_TOKEN: ${{ github.token }}

      - run: dntest gate "$SPEC"
