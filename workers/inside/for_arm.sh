# Shared by the Arm compiler wrappers, which set: notes, cflags, cxxflags and linking. Drops the flags that are for
# x86-64, except from a test of the compiler: that must fail, as it would on Arm.

for_x86='-m@(64|32|sse*|ssse3|avx*|fma*|bmi*|popcnt|lzcnt|pclmul|aes|sha|f16c|mmx|cx16|fpmath=*|no-@(sse|avx|mmx)*|@(arch|tune)=@(x86-64*|nocona|core*|nehalem|westmere|*bridge|*well|*lake*|znver*))'
is_a_test=
for argument; do
    case $argument in
    -*) ;;
    *.c | *.cc | *.cpp | *.cxx)
        [[ $argument == /* ]] || argument=$PWD/$argument
        [[ $argument == /project/* && $argument != */@(CMakeTmp|CMakeScratch|meson-private|conftest)[/.]* ]] || is_a_test=yes
        # A test is also known by being a whole program of a few lines.
        [[ -f $argument ]] && ! read -r -N 2000 text <"$argument" && [[ $text =~ [[:space:]]main\ *\( ]] && is_a_test=yes
        ;;
    /dev/null) is_a_test=yes ;;
    esac
    [[ $argument == - ]] && is_a_test=yes
done

# Usage: without_x86 ARRAY
without_x86() {
    local -n flags=$1
    local flag kept=()
    for flag in "${flags[@]}"; do
        if [[ $flag == $for_x86 ]]; then
            printf 'foreign\t%s\n' "$flag" >>"$notes"
        else
            kept+=("$flag")
        fi
    done
    flags=("${kept[@]}")
}
given=("$@")
[[ $is_a_test ]] || without_x86 given
for list in cflags cxxflags linking; do
    without_x86 $list
done
set -- "${given[@]}"
