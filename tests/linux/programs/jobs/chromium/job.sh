#!/bin/sh
# Has Chromium run a page's script, and then draw the page. It complains at length that there is no D-Bus.
set -eu

browse() {
    browser=$(command -v chromium-headless-shell || command -v chromium)
    HOME=/tmp "$browser" --headless --no-sandbox "$@" "file://$PWD/page.html" 2> /tmp/log ||
        { cat /tmp/log >&2; exit 1; }
}

browse --dump-dom | grep -o '<p .*</p>'
browse --screenshot=page.png --window-size=400,300 --hide-scrollbars
python3 -c '
from PIL import Image
picture = Image.open("page.png").convert("RGB")
print(picture.size, *map(picture.getpixel, [(50, 25), (50, 75), (300, 25)]))
print("text", len(picture.crop((0, 100, 200, 150)).getcolors()) > 2)'
