#!/usr/bin/env bash
# Installs the programs that the tests run, on Debian or Ubuntu. Does nothing if they are there.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
packages=(
    ffmpeg g++ mosquitto xdotool xvfb
    gstreamer1.0-tools gstreamer1.0-plugins-base gstreamer1.0-plugins-good gstreamer1.0-plugins-bad
    libgl1 libglib2.0-0 libice6 libsm6 libxext6 # OpenCV and its windows
    fonts-dejavu-core
)

is_installed() {
    # Newer releases add t64 to some libraries' names.
    [[ $(dpkg-query --show --showformat '${db:Status-Status} ' "$1" "$1t64" 2>/dev/null) =~ (^| )installed ]]
}

install_packages() {
    local missing=() root=(env)
    for package in "${packages[@]}"; do
        is_installed "$package" || missing+=("$package")
    done
    command -v chromium chromium-browser google-chrome >/dev/null || missing+=(chromium)
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || root=(sudo env)
    echo "Installing ${missing[*]}" >&2
    local apt=("${root[@]}" DEBIAN_FRONTEND=noninteractive apt-get -qq -o Acquire::Retries=3 -o DPkg::Lock::Timeout=120)
    "${apt[@]}" update
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
    gst-inspect-1.0 --exists gdppay # GStreamer's first start scans its plugins, which takes seconds.
}

install_mediamtx() {
    if command -v mediamtx >/dev/null || [[ -x $tools/mediamtx/bin/mediamtx ]]; then
        return
    fi
    if ! command -v micromamba >/dev/null; then
        echo "The RTSP tests need mediamtx. Put it or micromamba on the PATH, and run this again." >&2
        return
    fi
    echo "Installing mediamtx" >&2
    rm -rf "$tools/mediamtx"
    micromamba create --yes --quiet --prefix "$tools/mediamtx" --override-channels --channel conda-forge \
        mediamtx=1.17
}

if command -v apt-get >/dev/null; then
    install_packages
else
    echo "This is not Debian or Ubuntu. Install the equivalents of: ${packages[*]} chromium" >&2
fi
install_mediamtx
