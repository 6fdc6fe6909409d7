# Copy to .github/workflows/, once for each spec, and set SPEC and RESULTS. Give each copy's job another name,
# since GitHub tells required checks apart by their names alone.
# requirements.txt must install dntest from your own copy, and DVC's driver for your remote, such as dvc[s3].
name: Test the model

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read
  pull-requests: write

concurrency: # An older run must not write the last comment.
  group: ${{ github.workflow_ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  SPEC: specs/classifier.yaml
  RESULTS: results/classifier
  DVC_NO_ANALYTICS: "1"

jobs:
  dntest:
    name: dntest classifier # Name it after the spec.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 2 # The checkout is a merge commit, whose first parent is the base branch.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt
      # Give the job the credentials of your DVC remote here.

      # The label ends in a digest of the changes, so it covers no later ones.
      - name: Refuse weaker testing that nobody agreed to
        run: |
          dntest diff HEAD^ 2>&1 | tee "$RUNNER_TEMP/changes.txt"
          label="weaker testing agreed $(git hash-object "$RUNNER_TEMP/changes.txt" | cut -c 1-7)"
          if [[ ",$LABELS," != *",$label,"* ]] && ! dntest diff HEAD^ --fail-on-weakening > /dev/null; then
            echo "❌ To agree to these changes, add the label '$label'." | tee "$RUNNER_TEMP/refusal.md"
            exit 1
          fi
        env:
          LABELS: ${{ join(github.event.pull_request.labels.*.name, ',') }}

      - name: Test the model that the request holds
        if: ${{ !cancelled() }}
        run: |
          dvc pull --allow-missing
          dntest sync "$SPEC"
          # DVC would train another model in place of one that is missing or out of date.
          dvc status --json --with-deps --no-updates "$RESULTS/dvc.yaml:report" | python -c '
          import json, os, sys
          if stale := [stage for stage in json.load(sys.stdin) if not stage.startswith(os.environ["RESULTS"] + "/")]:
              sys.exit(f"Out of date, or never pushed: {stale}. Run dvc repro and dvc push, and commit.")'
          # Exit 1 is a failed gate. After any other failure, the files in RESULTS may be an earlier run's.
          dntest run "$SPEC" || [ $? = 1 ]
          mkdir "$RUNNER_TEMP/evidence"
          cp "$RESULTS"/{summary.md,report.html,junit.xml} "$RUNNER_TEMP/evidence"
          dntest gate "$SPEC"

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: dntest
          path: ${{ runner.temp }}/evidence
          if-no-files-found: ignore

      - name: Write the comment
        if: always()
        run: |
          cd "$RUNNER_TEMP"
          touch changes.txt refusal.md
          {
            echo "<!-- dntest $SPEC -->"
            cat evidence/summary.md || echo "## ❌ dntest: no verdict for $SPEC"
            printf '\nCommit %s, [log and report](%s).\n\n### Changes to the testing\n\n' "$COMMIT" "$RUN"
            cat refusal.md
            echo
            head -c 10000 changes.txt | sed 's/^/    /'
          } | tee comment.md >> "$GITHUB_STEP_SUMMARY"
        env:
          COMMIT: ${{ github.event.pull_request.head.sha }}
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}

      # Every workflow comments as the same user, so the first line tells this spec's comment from the others.
      - name: Post the comment
        if: always() && github.event.pull_request.head.repo.full_name == github.repository # A fork's token cannot write.
        run: |
          own='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith("<!-- dntest \(env.SPEC) -->")))'
          id=$(gh api "$ISSUES/$NUMBER/comments" --paginate --jq "$own | .id" | tail -n 1)
          if [ -n "$id" ]; then
            gh api "$ISSUES/comments/$id" --method PATCH --field "body=@$RUNNER_TEMP/comment.md" --silent
          else
            gh api "$ISSUES/$NUMBER/comments" --method POST --field "body=@$RUNNER_TEMP/comment.md" --silent
          fi
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUES: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.pull_request.number }}
