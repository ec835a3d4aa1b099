#!/usr/bin/env bash
# A quick pass over the core, with the oldest version of each dependency that pyproject.toml allows.
set -euo pipefail
cd "$(dirname "$0")/.."
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT

python3 -m venv "$environment"
python3 - >"$environment/oldest.txt" <<'END'
import tomllib

project = tomllib.load(open("pyproject.toml", "rb"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["excel"]:
    print(requirement.replace(">=", "=="))
END
"$environment/bin/pip" install --quiet --no-compile -r "$environment/oldest.txt" -e . pytest hypothesis mpmath
"$environment/bin/pytest" -q -p no:cacheprovider tests/test_conformance.py tests/released \
  "tests/test_docs.py::test_examples[README.md]" "tests/test_docs.py::test_examples[tutorial.md]"
