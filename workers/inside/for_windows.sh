# A part of the wrappers of MinGW's compilers, which have set: linux_python, windows_python and libraries.
# The build's Python is Linux's, and so are the paths and flags that it hands out.

translated=()
for argument; do
    case $argument in
    -Wl,-z,* | -Wl,-rpath[,=-]* | -Wl,-R* | -Wl,--*-new-dtags | -rdynamic | -ldl | -lrt | -lutil | -lpython3.*) continue ;;
    -l*[A-Z]*)
        name=${argument#-l}
        [[ -e $libraries/lib${name,,}.a ]] && argument=-l${name,,}
        ;;
    esac
    translated+=("${argument//"$linux_python/include"/"$windows_python/include"}")
done
set -- "${translated[@]}"
