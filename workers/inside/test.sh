# Usage: test.sh PYTHON COMMAND PACKAGES. Installs /wheels and /requirements, then runs COMMAND, or else imports.
set -eu
python=$1
command=$2
packages=$3
scripts=${0%/*}/any_python

"$python" "$scripts/make_environment.py" /tmp/venv 0 /requirements /wheels
export VIRTUAL_ENV=/tmp/venv PATH=/tmp/venv/bin:$PATH

mkdir -p /tmp/test
cd /tmp/test
if [ -z "$command" ]; then
    exec python "$scripts/import_check.py" /wheels/*.whl
fi
site=(/tmp/venv/lib/python*/site-packages)
cp "$scripts/only_installed.py" "$site/_only_installed.py"
echo "import _only_installed; _only_installed.guard('$packages')" >"$site/_only_installed.pth"
exec bash -e -c "$command"
