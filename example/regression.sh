#!/bin/sh
# A retrain that looks fine overall fails on a slice that nobody had named. dntest names the cause, and the mended
# retrain passes. This works in a copy, under build/.
set -eu

rm -rf build/regression
mkdir -p build/regression/specs
cp -R example dvc.yaml params.yaml .gitignore build/regression
cp specs/weekly.yaml build/regression/specs
cd build/regression
git init --quiet
dvc init --quiet
dvc remove --quiet dntest-digits

echo "Week 1: some scans are faded, in the training data and in the test data."
sed -i.old 's/fade_train: 0/fade_train: 5/; s/fade_test: 0/fade_test: 16/; s/epochs: 10/epochs: 3/' params.yaml
dntest run specs/weekly.yaml
dntest promote specs/weekly.yaml

printf '\nWeek 2: the model is trained for longer, on data that has lost its faded scans.\n'
sed -i.old 's/fade_train: 5/fade_train: 0/; s/epochs: 3/epochs: 10/' params.yaml
status=0
dntest run specs/weekly.yaml || status=$?
if [ "$status" -ne 1 ]; then
  echo "The gate should have failed with exit code 1, but gave $status." >&2
  exit 2
fi
cp results/weekly/report.html failed.html

printf '\nWeek 3: the faded scans are back in the training data.\n'
sed -i.old 's/fade_train: 0/fade_train: 5/' params.yaml
dntest run specs/weekly.yaml
printf '\nThe report of week 2 is build/regression/failed.html.\n'
