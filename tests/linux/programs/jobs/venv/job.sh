#!/bin/sh
set -eu

info=greeting-1.0.dist-info
mkdir $info
printf 'import sys\ndef main(): print("hello from", sys.prefix)\n' > greeting.py
printf 'Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n' > $info/METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > $info/WHEEL
printf '[console_scripts]\ngreet = greeting:main\n' > $info/entry_points.txt
touch $info/RECORD
python3 -m zipfile -c greeting-1.0-py3-none-any.whl greeting.py $info
rm -r greeting.py $info

python3 -m venv env
# A host's own settings for pip, such as a mirror, have no part in this.
export PIP_CONFIG_FILE=/dev/null PATH="$PWD/env/bin:$PATH"
pip install --no-index greeting-1.0-py3-none-any.whl
greet
pip freeze --all | cut -d ' ' -f 1
ls env/bin
