# Copy to .github/workflows/. Set SPEC and RESULTS, and give the job the credentials of your DVC remote.
name: Test the model

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read
  pull-requests: write

env:
  SPEC: specs/classifier.yaml
  RESULTS: results/classifier
  DVC_NO_ANALYTICS: "1"

jobs:
  dntest:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # The checkout is a merge commit, whose first parent is the base branch.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt
      - run: dntest sync --check "$SPEC"
      - run: dvc pull --allow-missing

      # The report stage succeeds on a regression too, so the evidence is out before the gate fails.
      - run: dvc repro "$RESULTS/dvc.yaml:report"
      - uses: actions/upload-artifact@v4
        with:
          name: dntest
          path: |
            ${{ env.RESULTS }}/report.html
            ${{ env.RESULTS }}/junit.xml
      - name: Write the comment
        run: |
          cp "$RESULTS/summary.md" "$RUNNER_TEMP/comment.md"
          { printf '\n### Changes to the testing\n\n'; dntest diff HEAD^ | sed 's/^/    /'; } >> "$RUNNER_TEMP/comment.md"
          cat "$RUNNER_TEMP/comment.md" >> "$GITHUB_STEP_SUMMARY"
        shell: bash
      - name: Post the comment
        if: github.event.pull_request.head.repo.full_name == github.repository # A fork's token cannot write.
        continue-on-error: true
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/comment.md"
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}

      - run: dntest gate "$SPEC"
      - name: Refuse weaker testing that nobody agreed to
        if: ${{ !contains(github.event.pull_request.labels.*.name, 'weaker testing agreed') }}
        run: dntest diff HEAD^ --fail-on-weakening
