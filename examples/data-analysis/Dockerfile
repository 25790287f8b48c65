# A sandbox for analysing data, whose Python has pandas loaded already. From the top of the repository:
#
#   thawbox build data examples/data-analysis --policy examples/data-analysis/policy.toml \
#       --preload pandas,matplotlib.pyplot
#   thawbox eval -T data -c 'import pandas; print(pandas.Series([1, 2]).sum())'

FROM debian:bookworm-slim

ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-pip \
    && rm -rf /var/lib/apt/lists/*

ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1

# After a change to the list, only the new packages are downloaded.
RUN --mount=type=cache,target=/root/.cache/pip \
    --mount=source=requirements.txt,target=/tmp/requirements.txt \
    pip install --requirement /tmp/requirements.txt

RUN useradd --create-home --shell /bin/bash user
USER user
WORKDIR /home/user

# Matplotlib lists the fonts on its first use, which would otherwise be in every sandbox.
RUN python3 -c 'import matplotlib.pyplot'
