# A sandbox for an agent that edits, builds and tests code. From the top of the repository:
#
#   thawbox build agent examples/coding-agent --policy examples/coding-agent/policy.toml
#   thawbox run -T agent --policy examples/coding-agent/policy.toml -- git clone https://github.com/psf/requests

FROM debian:bookworm-slim

ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl git jq less patch procps ripgrep sudo unzip \
        g++ make nodejs python3-pip python3-pytest python3-venv \
    && rm -rf /var/lib/apt/lists/*

# The sandbox is the wall, so the agent may be root whenever it likes.
RUN <<EOF
set -e
useradd --create-home --shell /bin/bash user
echo 'user ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/user
EOF

COPY <<EOF /etc/gitconfig
[user]
    name = Agent
    email = agent@example.org
[init]
    defaultBranch = main
EOF

ENV LANG=C.UTF-8 PAGER=cat PIP_BREAK_SYSTEM_PACKAGES=1
USER user
WORKDIR /home/user/project
CMD ["bash"]
