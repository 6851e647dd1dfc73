#!/usr/bin/env bash
# Makes the .deb, for the release of Debian or Ubuntu that it is made on.
# Usage: make-deb.sh BINARY MAN_PAGE FOLDER
set -euo pipefail
umask 022
binary=$1 manual=$2 folder=$3
here=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/debian/bnnd

install -D -s "$binary" "$root/usr/bin/bnnd"
install -D -m 644 "$manual" "$root/usr/share/man/man1/bnnd.1"
gzip -9n "$root/usr/share/man/man1/bnnd.1"
install -D -m 644 -t "$root/lib/systemd/system" "$here/debian/bnnd.service"
install -D -m 644 "$here/debian/default" "$root/etc/default/bnnd"
"$here/notices.sh" "$binary" "$root/usr/share/doc/bnnd/licenses"
# Slim images keep nothing of /usr/share/doc but this file, so it repeats them all.
(cd "$root/usr/share/doc/bnnd" && tail -v -n +1 licenses/* >copyright)

install -D -t "$root/DEBIAN" "$here"/debian/{postinst,prerm,postrm}
echo /etc/default/bnnd >"$root/DEBIAN/conffiles"
(cd "$root" && find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums)
touch "$scratch/debian/control" # dpkg-shlibdeps reads nothing from it, but wants it there
{
    cat "$here/debian/control"
    echo "Version: $("$binary" --version | cut -d' ' -f2)"
    echo "Architecture: $(dpkg --print-architecture)"
    echo "Maintainer: ${DEB_MAINTAINER:-bnnd <root@localhost>}"
    echo "Installed-Size: $(du -sk "$root" | cut -f1)"
    (cd "$scratch" && dpkg-shlibdeps -O "$root/usr/bin/bnnd") | sed 's/^shlibs:Depends=/Depends: /'
} >"$root/DEBIAN/control"

mkdir -p "$folder"
rm -f "$folder"/bnnd_*.deb
dpkg-deb --root-owner-group --build "$root" "$folder"
