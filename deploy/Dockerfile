# The server. Build it from the top of the repository:
#
#     docker build -f deploy/Dockerfile -t thawbox .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package thawbox-cli

FROM debian:bookworm-slim
# The template `default` is made of this image's programs, so these are what sandboxes get.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        adduser ca-certificates curl git less make patch procps python3 python3-pip python3-venv \
        sudo unzip \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --home-dir /var/lib/thawbox --no-create-home thawbox \
    && install --directory --owner thawbox --group thawbox /var/lib/thawbox
COPY --from=build /source/target/release/thawbox /usr/local/bin/thawbox

# The store is closed to other users, so it is a folder of its own below the volume's top.
ENV HOME=/var/lib/thawbox THAWBOX_HOME=/var/lib/thawbox/store
# Sandboxes' disks are nameless files, which a container's own file system may not be able to hold.
VOLUME /var/lib/thawbox
# As a number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 7329
HEALTHCHECK --interval=10s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7329/health"]
ENTRYPOINT ["thawbox"]
# It refuses to start without a key in THAWBOX_API_KEY.
CMD ["serve", "--listen=0.0.0.0:7329"]
