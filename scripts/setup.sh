# shellcheck shell=bash
# What the scripts share: which Debian packages each job needs, and how to get them.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
# shellcheck disable=SC2034
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
# Where rustup puts cargo, for a shell that has not read its profile.
command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

declare -A PACKAGES=(
    [build]='gcc libc6-dev pkg-config libibverbs-dev librdmacm-dev libclang-dev ibverbs-providers'
    [lab]='qemu-system-x86 busybox-static kmod iproute2 xz-utils ibverbs-providers'
    [rxe]=''
    [siw]='gcc make libelf1'
    # Programs that tests run: those of the `debian` mark, then those of the `full` mark.
    [debian]='git perftest ibverbs-utils valgrind bash-completion zsh fish jq'
    [full]='openssh-server openssh-client slurmctld slurmd slurm-client munge lintian python3-pip'
    [lint]='shellcheck mandoc'
    # What scripts/package makes.
    [source]='git xz-utils'
    [deb]='debhelper build-essential'
    [rpm]='rpm'
    [portability]='libc6-dev-arm64-cross'
    [bench]='perftest valgrind time'
)

say() { echo "${0##*/}: $*" >&2; }

misuse() {
    say "$*; see --help"
    exit 2
}

# Prints the comment at the top of the running script.
usage() { sed -n '1d; /^#/!q; s/^# \?//p' "$0"; }

# no_arguments "$@": for a script that takes only --help.
no_arguments() {
    case $#:${1-} in
    0:) ;;
    1:-h | 1:--help) usage && exit ;;
    *) misuse "it takes no arguments" ;;
    esac
}

# workspace_field NAME [MANIFEST]: a string of Cargo.toml's [workspace.package].
workspace_field() { sed -n "s/^$1 = \"\(.*\)\"$/\1/p" "${2:-$root/Cargo.toml}"; }

tool_names() {
    local manifest
    for manifest in "$root"/tools/*/Cargo.toml; do basename "${manifest%/*}"; done
}

installed() { dpkg-query -Wf '${db:Status-Status}\n' "$1" 2>/dev/null | grep -x installed >/dev/null; }

# missing_packages JOB...: prints on one line what the jobs need and dpkg does not have.
missing_packages() {
    local job package
    for job; do
        for package in ${PACKAGES[$job]}; do installed "$package" || echo "$package"; done
    done | sort -u | paste -sd' '
}

as_root() { if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi; }

# Debian's QEMU conflicts with qemu-utils from backports. Rather than lose that package, this
# prints the arguments that bring it to QEMU's version.
matching_qemu_utils() {
    apt-get install --simulate --no-install-recommends "$@" 2>/dev/null | grep '^Remv qemu-utils ' >/dev/null || return 0
    local version
    version=$(LC_ALL=C apt-cache policy qemu-system-x86 | awk '$1 == "Candidate:" { print $2 }')
    say "changing qemu-utils to $version, the version of QEMU itself"
    printf '%s\n' --allow-downgrades "qemu-utils=$version"
}

# install_packages JOB...: installs what the jobs lack, or names it and fails. Without apt it can
# only name it, and trusts that it is there.
install_packages() {
    local job packages=() extra
    if ! command -v apt-get >/dev/null; then
        for job; do packages+=("${PACKAGES[$job]}"); done
        say "there is no apt here; this needs your system's equivalents of: ${packages[*]}"
        return
    fi
    read -ra packages < <(missing_packages "$@")
    [ ${#packages[@]} -gt 0 ] || return 0
    say "installing ${packages[*]}"
    # One unreachable repository must not stop an install from the others.
    if as_root true && { as_root apt-get update -qq >&2 || true; }; then
        mapfile -t extra < <(matching_qemu_utils "${packages[@]}")
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends --no-remove \
            -o DPkg::Lock::Timeout=120 "${extra[@]}" "${packages[@]}" </dev/null >/dev/null && return
    fi
    say "could not install packages; as root, run: apt-get install ${packages[*]}"
    return 1
}

require_cargo() {
    command -v cargo >/dev/null && return
    say "this needs Rust 1.85 or later; see https://rustup.rs"
    return 1
}
