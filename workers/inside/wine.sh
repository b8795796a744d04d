# Usage: wine.sh prepare|test PYTHON_FOLDER
# `prepare` creates a Wine prefix in /wine. `test` runs the same steps as test.sh, in a copy of that prefix.
set -eu -o pipefail
home=$2
scripts=${0%/*}/any_python
dlls=/usr/lib/x86_64-linux-gnu/wine/x86_64-windows

export WINEPREFIX=/tmp/wine WINEDEBUG=-all WINELOADER=/usr/lib/wine/wine64 WINESERVER=/usr/lib/wine/wineserver64
# No offer to download Mono or Gecko, and no debugger that waits for a click after a crash.
export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b'
export PYTHONUSERBASE='C:\user' PYTHONPYCACHEPREFIX='C:\bytecode' PYTHONIOENCODING=utf-8 PIP_NO_CACHE_DIR=1
export WINEPATH="Z:$home;Z:$home/Library/bin" PATH=/tmp/bin:$PATH

# Lets bash call a Windows program by its bare name.
offer() {
    local name=${1##*/}
    printf '#!/bin/bash\nexec %s %q "$@"\n' "$WINELOADER" "$1" >"/tmp/bin/${name%.exe}"
    chmod +x "/tmp/bin/${name%.exe}"
}
mkdir /tmp/bin /tmp/test
offer "$home/python.exe"
printf '#!/bin/bash\nexec python -m pip "$@"\n' >/tmp/bin/pip
chmod +x /tmp/bin/pip
cp /tmp/bin/python /tmp/bin/python3

if [[ $1 == prepare ]]; then
    "$WINELOADER" wineboot --init
    "$WINELOADER" winecfg -v win10
    pip install --quiet --user --no-deps --ignore-installed pip &>/dev/null || true # it fails, but leaves bytecode
    pip --version
    "$WINESERVER" -w
    # Wine has copied 600 MB of its own files into the prefix. Replace them with links.
    find "$WINEPREFIX/drive_c" -type f -size +32k | while read -r file; do
        if cmp -s "$file" "$dlls/${file##*/}"; then ln -sf "$dlls/${file##*/}" "$file"; fi
    done
    echo disable >"$WINEPREFIX/.update-timestamp"
    exec cp --archive "$WINEPREFIX/." /wine
fi

cp --archive /wine "$WINEPREFIX"
"$WINESERVER" -p
until [[ -e /gate/go ]]; do sleep 0.05; done
shopt -s nullglob
wheels=(/requirements/*.whl /wheels/*.whl)
pip install --quiet --user --no-deps --no-compile --ignore-installed --no-warn-script-location "${wheels[@]/#/Z:}"
for program in "$WINEPREFIX"/drive_c/user/Python*/Scripts/*.exe; do offer "$program"; done
source /gate/settings

cd /tmp/test
if [ -z "$_command" ]; then
    exec python "$scripts/import_check.py" /wheels/*.whl
fi
site=("$WINEPREFIX"/drive_c/user/Python*/site-packages)
cp "$scripts/only_installed.py" "$site/_only_installed.py"
echo "import _only_installed; _only_installed.guard('$_packages')" >"$site/_only_installed.pth"
bash -e -c "$_command"
# A project's own tests often pass on its pure-Python fallback.
python "$scripts/import_check.py" --report /wheels/*.whl || true
