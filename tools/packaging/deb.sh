#!/usr/bin/env bash
# Packs a built `penstock` as a Debian package. Needs dpkg-dev and binutils, and not root.
set -euo pipefail
umask 022

if (($# < 1 || $# > 2)) || [[ ! -f $1 || ! -x $1 ]]; then
    cat >&2 <<USAGE
usage: deb.sh BINARY [DIR]

Writes penstock_VERSION_ARCH.deb to DIR, or to the current folder, and prints its path.

DEBFULLNAME, DEBEMAIL  the package's maintainer
SOURCE_DATE_EPOCH      the time of its files, for a build that can be repeated
USAGE
    exit 2
fi
binary=$(realpath "$1")
out=$(realpath "${2:-.}")
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
readonly tree=$work/debian/penstock
readonly maintainer="${DEBFULLNAME:-Penstock} <${DEBEMAIL:-packages@penstock.example}>"

# To dpkg, what follows a tilde comes before the release, as what follows a hyphen does to Cargo.
version=$("$binary" --version | cut -d ' ' -f 2 | tr - '~')
architecture=$(dpkg --print-architecture)

# put MODE PATH writes its input to a file of the package.
put() {
    install -D -m "$1" /dev/stdin "$tree/$2"
}

install -D --strip "$binary" "$tree/usr/bin/penstock"
put 644 lib/systemd/system/penstock.service <"$here/debian/penstock.service"
put 644 etc/penstock/server.properties <"$here/debian/server.properties"
put 644 usr/share/penstock/alerts.yml <"$here/alerts.yml"
put 644 usr/share/lintian/overrides/penstock <"$here/debian/lintian-overrides"
"$binary" completions bash | put 644 usr/share/bash-completion/completions/penstock
"$binary" completions zsh | put 644 usr/share/zsh/vendor-completions/_penstock
"$binary" completions fish | put 644 usr/share/fish/vendor_completions.d/penstock.fish

readonly doc=usr/share/doc/penstock
put 644 $doc/copyright <"$here/debian/copyright"
put 644 $doc/README.md <"$here/../../README.md"
install -D -m 644 -t "$tree/$doc/docs" "$here"/../../docs/*.*
gzip -9n <<END | put 644 $doc/changelog.gz
penstock ($version) unstable; urgency=medium

  * Penstock $version.

 -- $maintainer  $(date -Ru -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
END

# dpkg-shlibdeps works only in what looks like a source package.
touch "$work/debian/control"
mkdir "$tree/DEBIAN"
libraries=$(cd "$work" && dpkg-shlibdeps -O debian/penstock/usr/bin/penstock)
put 644 DEBIAN/control <<END
Package: penstock
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk --apparent-size "$tree" | cut -f 1)
Depends: adduser, ${libraries#shlibs:Depends=}
Section: net
Priority: optional
Description: Kafka-compatible broker that syncs before every acknowledgement
 Penstock serves unmodified Kafka clients. It runs one thread on each core and
 writes its logs through io_uring. The same command administers a cluster, and
 measures what each level of durability costs.
END
echo /etc/penstock/server.properties | put 644 DEBIAN/conffiles
(cd "$tree" && find lib usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum) |
    put 644 DEBIAN/md5sums
install -t "$tree/DEBIAN" "$here"/debian/{postinst,prerm,postrm}

readonly package=$out/penstock_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$tree" "$package" >/dev/null
echo "$package"
