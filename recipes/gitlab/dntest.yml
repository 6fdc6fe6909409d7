# Include this from .gitlab-ci.yml, and set SPEC and RESULTS. If you list `stages`, keep `test` among them.
# requirements.txt must install dntest from your own copy, and DVC's driver for your remote, such as dvc[s3].
# A merge request gets no protected variable, so `test-model` needs unprotected credentials that read the DVC remote.
# `retrain` runs on a schedule that sets RETRAIN to "true". It pushes with PUSH_TOKEN, a project access token that may
# write the repository. Protect that token, and the credentials that write the DVC remote.
variables:
  SPEC: specs/classifier.yaml
  RESULTS: results/classifier
  DVC_NO_ANALYTICS: "1"

# A push to a merge request must start one pipeline, with your own jobs in it. Of two, only one would gate the merge.
# A `workflow` in your .gitlab-ci.yml replaces these rules, so start its rules with the first two.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS
      when: never
    - when: always

.dntest:
  image: python:3.11
  stage: test
  before_script:
    - rm -rf dntest-evidence
    - pip install -r requirements.txt
    # Give the job the credentials of your DVC remote here.
  artifacts:
    when: always
    paths:
      - dntest-evidence
    reports:
      junit: dntest-evidence/junit.xml

# Exit 1 is a failed gate. After any other failure, the files in RESULTS may be an earlier run's.
.dntest-run: &run
  - dntest run "$SPEC" || [ $? = 1 ]
  - mkdir dntest-evidence
  - cp "$RESULTS"/{summary.md,report.html,junit.xml} dntest-evidence

# The label ends in a digest of the changes, so it covers no later ones. Adding it starts no pipeline.
review-testing:
  extends: .dntest
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  artifacts: null
  script:
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA} # The first is set for merged results.
    - git fetch --depth 1 origin "$base"
    - changes=$(dntest diff "$base")
    - echo "$changes"
    - label="weaker testing agreed $(echo "$changes" | git hash-object --stdin | cut -c 1-7)"
    - |
      if [[ ",$CI_MERGE_REQUEST_LABELS," != *",$label,"* ]] && ! dntest diff "$base" --fail-on-weakening > /dev/null; then
        echo "To agree to these changes, add the label '$label', and run a new pipeline."
        exit 1
      fi

test-model:
  extends: .dntest
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - dvc pull --allow-missing
    - dntest sync "$SPEC"
    # DVC would train another model in place of one that is missing or out of date.
    - |
      dvc status --json --with-deps --no-updates "$RESULTS/dvc.yaml:report" | python -c '
      import json, os, sys
      if stale := [stage for stage in json.load(sys.stdin) if not stage.startswith(os.environ["RESULTS"] + "/")]:
          sys.exit(f"Out of date, or never pushed: {stale}. Run dvc repro and dvc push, and commit.")'
    - *run
    - dntest gate "$SPEC"

retrain:
  extends: .dntest
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $RETRAIN == "true"
  resource_group: retrain
  script:
    # Keep what has changed so far out of the commit, since it may hold a credential.
    - git diff -z --name-only | git update-index --assume-unchanged -z --stdin
    - dvc pull --allow-missing
    # Bring in this week's data here, for example with `dvc update`.
    - dntest sync "$SPEC"
    - *run
    - dvc push
    # Of new files, only DVC's and the results are added: any other may be a credential.
    - git add --update -- . ':!.dvc/config'
    - git ls-files -z --others --exclude-standard -- '*dvc.lock' '*.dvc' '*.gitignore' "$RESULTS" |
      git update-index --add -z --stdin
    - |
      if ! git diff --cached --quiet; then
        title="Retrain of $(date +%F): $(sed -n '1s/^#* //p' "$RESULTS/summary.md")"
        git -c user.name="$GITLAB_USER_NAME" -c user.email="$GITLAB_USER_EMAIL" commit --message "$title"
        git push --push-option merge_request.create --push-option merge_request.target="$CI_COMMIT_BRANCH" \
          "https://oauth2:$PUSH_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git" "HEAD:refs/heads/retrain/$CI_JOB_ID"
      fi
    - dntest gate "$SPEC"
  after_script: # A runner may use this checkout again.
    - git ls-files -z | git update-index --no-assume-unchanged -z --stdin
