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
    [debian]='perftest ibverbs-utils rdmacm-utils valgrind'
    [full]=''
    [lint]='shellcheck mandoc'
)

say() { echo "${0##*/}: $*" >&2; }

# Prints the comment at the top of the running script.
usage() { sed -n '1d; /^#/!q; s/^# \?//p' "$0"; }

installed() { dpkg-query -Wf '${db:Status-Status}\n' "$1" 2>/dev/null | grep -x installed >/dev/null; }

# missing_packages JOB...: prints on one line what the jobs need and dpkg does not have.
missing_packages() {
    local job package
    for job; do
        for package in ${PACKAGES[$job]}; do installed "$package" || echo "$package"; done
    done | sort -u | paste -sd' '
}
