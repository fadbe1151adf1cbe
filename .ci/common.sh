# What the scripts for other drivers and platforms share. Each sets itself up in a folder of its
# own, which is kept for the next run.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
work=${TMPDIR:-/tmp}/clcommons-$(basename "$0")
site=$work/site
mkdir -p "$work"
export PIP_QUIET=2 PIP_DISABLE_PIP_VERSION_CHECK=1

apt_install() {
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

make_venv() {
    [[ -e $work/venv ]] || python3 -m venv "$work/venv"
    "$work/venv/bin/pip" install "$@"
}

# Fills $site with what the tests need, for a Python version and one or more platform tags.
pip_install_for() {
    local version=$1
    shift
    make_venv cffi setuptools nvidia-cuda-opencl
    "$work/venv/bin/pip" install --target "$site" --only-binary :all: --no-compile \
        --python-version "$version" "${@/#/--platform=}" \
        cffi numpy pillow tqdm 'dask[distributed]' hypothesis pyopencl pytest pytest-timeout \
        scikit-learn setuptools ${more_packages:-}
}

# Replaces the second folder with the files of the first that git does not ignore.
copy_files() {
    rm -rf "$2"
    mkdir "$2"
    (cd "$1" && git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$2")
}

# Puts the package into $site, with the extension built by $CC under the name that is given.
cross_compile() {
    local name=$1 flags
    shift
    flags=$("$work/venv/bin/python" build_ffi.py "$work/_native.c")
    copy_files src/clcommons "$site/clcommons"
    $CC -shared -fPIC -O2 "$work/_native.c" $flags "$@" -o "$site/clcommons/$name"
    CPATH=$(echo "$work"/venv/lib/*/site-packages/nvidia/*/include)
    export CPATH CLCOMMONS_TEST_LAYER=$work/layer.so
    "$work/venv/bin/python" tests/build_layer.py "$CLCOMMONS_TEST_LAYER"
}
