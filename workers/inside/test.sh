# Usage: test.sh PYTHON [EMULATED_PYTHON]. Installs /wheels, then runs the command in /gate/settings, if any, and the
# import check. Only the installing is left to PYTHON if there is an emulated one.
set -eu
python=$1
scripts=${0%/*}/any_python

"$python" "$scripts/make_environment.py" /tmp/venv 0
/tmp/venv/bin/python "$scripts/install_for_test.py" "${python%/bin/*}"/lib/python[23].*/site-packages
if [ $# = 2 ]; then
    ln -sfn "$2" /tmp/venv/bin/python
    printf 'home = %s\ninclude-system-site-packages = false\n' "${2%/*}" >/tmp/venv/pyvenv.cfg
fi
source /gate/settings
export VIRTUAL_ENV=/tmp/venv PATH=/tmp/venv/bin:$PATH

mkdir -p /tmp/test
cd /tmp/test
if [ -z "$_command" ]; then
    exec python "$scripts/import_check.py" /wheels/*.whl
fi
site=(/tmp/venv/lib/python*/site-packages)
cp "$scripts/only_installed.py" "$site/_only_installed.py"
echo "import _only_installed; _only_installed.guard('$_packages')" >"$site/_only_installed.pth"
# A project's own tests often pass on its pure-Python fallback, so a report follows. Its Python is slow to start under
# qemu, so that starts now and waits.
set -o pipefail
exec 3>&1
{ bash -e -c "$_command" >&3 3>&- && echo; } | { python "$scripts/import_check.py" --wait --report /wheels/*.whl || cat >/dev/null; }
