# docker build -t shortlist .                                        downloads the models on first use
# docker build -t shortlist --build-arg MODELS=multilingual .        bakes them in ("multilingual english" for both)
# docker build -t shortlist --build-arg EXTRAS=opensearch,postgres . adds engines' clients
ARG BASE=python:3.14-slim

FROM ${BASE} AS build
ARG EXTRAS=""
ARG MODELS=""
# The embedders to bake in, if not just those that go with MODELS by default.
ARG EMBEDDERS=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY service service
RUN python3 -m venv /opt/shortlist \
    && /opt/shortlist/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"
# Checking a model converts it, and the conversion is all that is needed to run it offline.
RUN mkdir /models && for name in ${MODELS}; do for embedder in ${EMBEDDERS:-granite-$name}; do \
      SHORTLIST_LOCAL__CACHE_DIR=/models SHORTLIST_DEFAULTS__EMBEDDER="$embedder" SHORTLIST_RERANK__CHAIN="[\"$name\"]" \
      /opt/shortlist/bin/shortlist check || exit 1; \
    done; done

FROM ${BASE}
RUN useradd --uid 10001 --no-create-home --home-dir /data shortlist && install -d -o shortlist -m 700 /data
COPY --from=build /opt/shortlist /opt/shortlist
COPY --from=build --chown=10001 /models /models
ENV PATH=/opt/shortlist/bin:$PATH \
    SHORTLIST_DATA_DIR=/data \
    SHORTLIST_LOCAL__CACHE_DIR=/models \
    SHORTLIST_SERVER__LISTEN=0.0.0.0:50051 \
    SHORTLIST_SERVER__HTTP_LISTEN=0.0.0.0:8080
USER 10001
VOLUME /data
EXPOSE 50051 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["shortlist", "health"]
ENTRYPOINT ["shortlist"]
CMD ["serve"]
