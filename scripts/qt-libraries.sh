#!/bin/sh
# Qt's wheels leave out these system libraries. On Debian and Ubuntu, install those that are missing, or say how.
command -v dpkg-query >/dev/null && command -v apt-get >/dev/null || exit 0

installed=$(dpkg-query --show --showformat '${db:Status-Abbrev}${Package}\n')
missing=
for package in libegl1 libgl1 libglib2.0-0 libdbus-1-3 libfontconfig1 libxkbcommon0 fonts-dejavu-core libx11-xcb1 \
    libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 \
    libxcb-shape0 libxcb-sync1 libxcb-xfixes0 libxcb-xkb1; do
    echo "$installed" | grep -qxE "[ih]i $package(t64)?" || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

if [ "$(id -u)" != 0 ]; then
    echo "Qt needs some system libraries. Install them with: sudo apt-get install$missing" >&2
    exit 1
fi
# shellcheck disable=SC2086
apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing
