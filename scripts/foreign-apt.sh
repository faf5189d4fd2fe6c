# shellcheck shell=bash
# Fetches Debian packages of another architecture or suite, without installing anything.
# Whoever sources this sets $arch, sets $cache to a folder for the downloads, and defines die.
# shellcheck disable=SC2154

# apt with the host's settings, but its own state and the other architecture.
foreign_apt() { "$1" -c "$cache/apt.conf" -o APT::Sandbox::User="$(id -un)" "${@:2}"; }

# fetch_lists [SUITE]: those of the host's suites, or the packages and sources of SUITE from the host's mirror.
# shellcheck disable=SC2016,SC2120 # apt expands these fields
fetch_lists() {
    [[ -f $cache/lists.done ]] && return
    mkdir -p "$cache"/{lists/partial,debs}
    local lines='deb $(REPO_URI) $(RELEASE) main' wanted=('Identifier: Packages' 'Origin: Debian' 'Component: main')
    if (($#)); then
        lines=$(printf '%s $(REPO_URI) %s main\n' deb "$1" deb-src "$1")
        wanted+=('Label: Debian') # Not the mirror of security updates.
    fi
    apt-get indextargets --format "$lines" "${wanted[@]}" | sort -u >"$cache/sources.list"
    [[ -s $cache/sources.list ]] || die "apt knows no Debian mirror; run apt-get update"
    cat >"$cache/apt.conf" <<CONF
#clear APT::Architectures;
#clear APT::Update;
APT { Architecture "$arch"; Architectures { "$arch"; }; Install-Recommends "false"; };
Dir::Etc { sourcelist "$cache/sources.list"; sourceparts "-"; };
Dir::State { lists "$cache/lists"; status "/dev/null"; extended_states "$cache/states"; };
Dir::Cache "$cache";
CONF
    foreign_apt apt-get -qq --error-on=any update
    touch "$cache/lists.done"
}

# unpack ROOT PACKAGE...: download the packages and extract them under ROOT.
unpack() (
    cd "$cache/debs" || exit
    debs=$(cd "$1" && foreign_apt apt-get download --print-uris "${@:2}" | cut -d' ' -f2)
    foreign_apt apt-get -qq download "${@:2}"
    for deb in $debs; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$1"
    done
)

# with_dependencies PACKAGE...: their names, and those of all that they need.
with_dependencies() { foreign_apt apt-get -s install "$@" | awk '$1 == "Inst" { print $2 }'; }
