# Usage: test.sh PYTHON COMMAND. Installs /wheels and /requirements, then runs COMMAND, or imports if it is empty.
set -eu
shopt -s nullglob
python=$1
command=$2
scripts=${0%/*}
pip=("${python%/bin/*}"/lib/python*/site-packages/pip)

"$python" -m venv --without-pip /tmp/venv
export VIRTUAL_ENV=/tmp/venv PATH=/tmp/venv/bin:$PATH
python "${pip[0]}/__pip-runner__.py" install --quiet --no-deps --no-compile --no-cache-dir /requirements/*.whl /wheels/*.whl

mkdir /tmp/test
cd /tmp/test
if [ -n "$command" ]; then
    exec bash -c "$command"
fi
exec python -I "$scripts/import_check.py" /wheels/*.whl
