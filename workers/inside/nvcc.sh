# The body of nvcc's wrapper, which has set: real, notes, compiling, targets and seeded.
# No GPU is asked which architecture to compile for, and temporary names do not vary.

# cicc has an allocator of its own, which crashes when libfaketime is loaded.
[[ $LD_PRELOAD == */libfaketime* ]] && unset LD_PRELOAD

arguments=()
output= previous= targeted= builds=
for argument; do
    case $previous:$argument in
    *:-arch=native | *:--gpu-architecture=native) continue ;;
    -arch:native | --gpu-architecture:native)
        unset 'arguments[-1]'
        previous=
        continue
        ;;
    *:-gencode* | *:--generate-code* | *:-arch=* | *:--gpu-architecture=* | -arch:* | --gpu-architecture:*) targeted=yes ;;
    -o:* | --output-file:*) output=$argument ;;
    *:-ptx | *:--ptx | *:-cubin | *:--cubin | *:-E | *:-M | *:-MM) targeted=yes ;; # these take one at most
    *:*.cu | -x:cu | *:-dlink | *:--device-link | *:*.o) builds=yes ;;
    esac
    arguments+=("$argument")
    previous=$argument
done

[[ $builds ]] || exec "$real" "${arguments[@]}"
[[ $targeted ]] || arguments+=("${targets[@]}")
if [[ $seeded && $output && $output != /dev/* ]]; then
    read -r seed _ < <(cksum <<<"$PWD/$output")
    arguments+=(--objdir-as-tempdir "--frandom-seed=$seed")
fi
compile nvcc "${arguments[@]}" "${compiling[@]}"
