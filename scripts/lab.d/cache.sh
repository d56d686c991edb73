# shellcheck shell=bash
# What scripts/lab makes once and keeps. Any number of labs may share the cache.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/rdma-toolkit/lab
helpers=$(dirname "${BASH_SOURCE[0]}")

# cached FOLDER MESSAGE COMMAND...
# Unless FOLDER exists, has COMMAND fill an empty folder, its last argument, which then becomes it.
cached() (
    folder=$1 message=$2
    shift 2
    [ ! -d "$folder" ] || exit 0
    mkdir -p "$cache" && exec 9>"$folder.lock" && flock 9 || exit
    [ ! -d "$folder" ] || exit 0
    echo "lab: $message" >&2
    rm -rf "$folder.part" && mkdir "$folder.part" && "$@" "$folder.part" && mv "$folder.part" "$folder"
)

# A folder's name includes this, so that a changed recipe makes a new folder.
fingerprint() { cat "$@" | sha256sum | cut -c1-12; }

build_relay() {
    rustc --edition 2024 -O -C panic=abort -C strip=symbols -o "$1/lab-relay" "$helpers/relay/src/main.rs" &&
        mkdir "$1/bin" && ln -s ../lab-relay "$1/bin/lab-on"
}

# Prints the folder that holds lab-relay and bin/lab-on.
relay_files() {
    local folder
    folder=$cache/relay-$(fingerprint "$helpers"/relay/src/*.rs)
    cached "$folder" "building the relay" build_relay && echo "$folder"
}

# boot_files KERNEL DRIVER: prints the folder that holds vmlinuz and modules/.
boot_files() {
    local folder
    folder=$cache/linux-$1-$2-$(fingerprint "$helpers/fetch-kernel")
    cached "$folder" "fetching Linux $1 with $2 into $cache" "$helpers/fetch-kernel" "$1" "$2" &&
        echo "$folder"
}
