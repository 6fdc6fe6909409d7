# Include this from .gitlab-ci.yml. Set SPEC and RESULTS, and the credentials of your DVC remote.
# `retrain` runs on a pipeline schedule, and pushes with PUSH_TOKEN, a project token that may write the repository.
variables:
  SPEC: specs/classifier.yaml
  RESULTS: results/classifier
  DVC_NO_ANALYTICS: "1"

.dntest:
  image: python:3.11
  before_script:
    - pip install -r requirements.txt
    - dntest sync --check "$SPEC"
    - dvc pull --allow-missing
  artifacts:
    when: always # The report stage succeeds on a regression, so a red job has its evidence.
    paths:
      - $RESULTS/report.html
      - $RESULTS/summary.md
    reports:
      junit: $RESULTS/junit.xml

test-model:
  extends: .dntest
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - dvc repro "$RESULTS/dvc.yaml:report"
    - git fetch --depth 1 origin "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    - dntest diff "$CI_MERGE_REQUEST_DIFF_BASE_SHA"
    - dntest gate "$SPEC"
    - |
      case ",$CI_MERGE_REQUEST_LABELS," in
        *",weaker testing agreed,"*) ;;
        *) dntest diff "$CI_MERGE_REQUEST_DIFF_BASE_SHA" --fail-on-weakening ;;
      esac

retrain:
  extends: .dntest
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  resource_group: retrain
  script:
    # Bring in this week's data here, for example with `dvc update`.
    - dvc repro "$RESULTS/dvc.yaml:report"
    - dvc push
    - git add --all
    - |
      if ! git diff --cached --quiet; then
        git -c user.name="$GITLAB_USER_NAME" -c user.email="$GITLAB_USER_EMAIL" commit --message "Retrain the model"
        git push --push-option merge_request.create \
          "https://oauth2:$PUSH_TOKEN@$CI_SERVER_FQDN/$CI_PROJECT_PATH.git" "HEAD:refs/heads/retrain/$CI_JOB_ID"
      fi
    - dntest gate "$SPEC"
