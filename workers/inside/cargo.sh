# Stands in for cargo in a build that may download. The worker sets real, crates, registry and vendoring_home above.
# A workspace whose crates are all vendored gets those. Any other, such as one that the build has fetched, downloads.

manifest=() previous= command=
for argument; do
    case $previous:$argument in
        *:--) break ;;
        --manifest-path:*) manifest=(--manifest-path "$argument") ;;
        --path:*) [ "$command" = install ] && manifest=(--manifest-path "$argument/Cargo.toml") ;;
        *:--manifest-path=*) manifest=("$argument") ;;
        *:--path=*) [ "$command" = install ] && manifest=(--manifest-path "${argument#*=}/Cargo.toml") ;;
        *:[!-+]*) command=${command:-$argument} ;;
    esac
    previous=$argument
done

is_vendored() {
    local root key value name version
    [ "$command" != install ] || [ ${#manifest[@]} != 0 ] || return
    root=$("$real" locate-project --workspace --message-format plain "${manifest[@]}" 2>/dev/null) || return
    [ -f "${root%.toml}.lock" ] || return
    while read -r key _ value; do
        value=${value//[$'"\r']}
        case $key in
            name) name=$value ;;
            version) version=$value ;;
            source) [[ $value == git+* || $value != *$registry* || -d $crates/$name-$version ]] || return ;;
        esac
    done <"${root%.toml}.lock"
    return 0
}

if ! is_vendored; then
    [ "$CARGO_HOME" != "$vendoring_home" ] || unset CARGO_HOME
elif [ "${CARGO_HOME:-$vendoring_home}" = "$vendoring_home" ]; then
    export CARGO_HOME=$vendoring_home
else
    set -- --config "$vendoring_home/config.toml" "$@"
fi
exec "$real" "$@"
