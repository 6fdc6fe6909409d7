#!/bin/sh
# Promote the example's model, retrain it on bad labels, and show the comment. Works in a copy, under build/.
set -eu

rm -rf build/regression
mkdir -p build/regression/specs
cp -R example dvc.yaml params.yaml .gitignore build/regression
cp specs/weekly.yaml build/regression/specs
cd build/regression
git init --quiet
dvc init --quiet
dvc remove --quiet dntest-digits

dntest run specs/weekly.yaml
dntest promote specs/weekly.yaml

sed -i.old 's/mislabelled: 0.0/mislabelled: 0.5/' params.yaml
status=0
dntest run specs/weekly.yaml || status=$?
if [ "$status" -ne 1 ]; then
  echo "The gate should have failed with exit code 1, but gave $status." >&2
  exit 2
fi

printf '\nThe pull-request comment, build/regression/results/weekly/summary.md:\n\n'
cat results/weekly/summary.md
