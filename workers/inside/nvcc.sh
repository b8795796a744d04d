# The body of the nvcc wrapper, which sets: real, notes, compiling, targets, retarget, ours and seed_header. It replaces
# -arch=native with the recipe's architectures, and makes temporary file names and private symbols deterministic.

# cicc has an allocator of its own, which crashes when libfaketime is loaded.
[[ $LD_PRELOAD == */libfaketime* ]] && unset LD_PRELOAD

arguments=()
output= previous= targeted= builds= timed= preprocesses=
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
    *:-ptx | *:--ptx | *:-cubin | *:--cubin | *:-E | *:-M | *:-MM) targeted=yes ;; # these allow only one architecture
    *:*.cu | -x:cu | *:-dlink | *:--device-link | *:*.o) builds=yes ;;
    esac
    case $argument in
    -E | -M | -MM) preprocesses=yes ;;
    *.cu | *.cc | *.cpp | *.cxx) timed=$argument ;;
    esac
    arguments+=("$argument")
    previous=$argument
done

[[ $builds ]] || exec "$real" "${arguments[@]}"
[[ $targeted ]] || arguments+=("${targets[@]}")
if [[ $retarget ]]; then
    mapfile -t -d '' arguments < <("${retarget[@]}" "${arguments[@]}")
    wait $! || exit
fi
if [[ $ours && $output && $output != /dev/* ]]; then
    read -r seed _ < <(cksum <<<"$PWD/$output")
    arguments+=(--objdir-as-tempdir)
    if [[ $seed_header ]]; then
        arguments+=(-include "$seed_header" "-DWHEELYARD_SEED=wheelyard_seed_$seed")
    else
        arguments+=("--frandom-seed=$seed")
    fi
fi
compile nvcc "${arguments[@]}" "${compiling[@]}"
status=$?
[[ $timed && ! $preprocesses ]] && note_time compile "$timed"
exit $status
