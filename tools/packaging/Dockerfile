# From the top of the sources: docker build -f tools/packaging/Dockerfile -t penstock .
FROM rust:1.95-bookworm AS build
COPY . /src
RUN cargo install --locked --path /src/tools --root /out && strip /out/bin/penstock

FROM debian:bookworm-slim
RUN useradd --uid 9092 --user-group --no-create-home --home-dir /var/lib/penstock penstock \
    && install -d -o penstock -g penstock -m 0750 /var/lib/penstock
COPY --from=build /out/bin/penstock /usr/bin/penstock
USER 9092:9092
WORKDIR /var/lib/penstock
VOLUME /var/lib/penstock
ENV PENSTOCK_LOG_DIRS=/var/lib/penstock
ENV PENSTOCK_LISTENERS=PLAINTEXT://:9092
ENV PENSTOCK_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092
EXPOSE 9092
ENTRYPOINT ["penstock"]
CMD ["serve"]
