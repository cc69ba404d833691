# One image for each function, for linux/amd64 or linux/arm64. It needs BuildKit, which SAM uses
# from 1.156. Lambda refuses attestations, so by hand:
#   docker build --platform linux/amd64 --provenance=false --sbom=false --target status .

# A release's copy of this file says `prebuilt`, and comes with the images' files.
ARG SOURCE=compiled

# The compiler runs on the builder's own processor, whichever the image is for.
FROM --platform=$BUILDPLATFORM rust:1.95.0-bookworm AS compiled
ARG BUILDARCH TARGETARCH
RUN if [ "$BUILDARCH" != "$TARGETARCH" ]; then \
      apt-get update && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH" \
      && rustup target add x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu; \
    fi
WORKDIR /source
COPY . .
# Cargo goes by file times, and an archive's can be older than the cache.
RUN --mount=type=cache,id=noderoll-crates,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,id=noderoll-target,target=/cache,sharing=locked \
    find . -name '*.rs' -exec touch {} + \
    && CARGO_TARGET_DIR=/cache bash scripts/build-functions "$TARGETARCH" \
    && mv "target/image/$TARGETARCH" /image

FROM scratch AS prebuilt
ARG TARGETARCH
COPY --chmod=755 image/$TARGETARCH /image

FROM $SOURCE AS files

FROM scratch AS runtime
COPY --from=files /image /
USER 65534:65534
ENTRYPOINT ["/var/runtime/bootstrap"]

FROM runtime AS nodeupdate
ENV NODEROLL_FUNCTION=nodeupdate

FROM runtime AS status
ENV NODEROLL_FUNCTION=status

FROM runtime AS authmap
ENV NODEROLL_FUNCTION=authmap

FROM runtime AS nodeevents
ENV NODEROLL_FUNCTION=nodeevents

FROM runtime AS registrar
ENV NODEROLL_FUNCTION=registrar
