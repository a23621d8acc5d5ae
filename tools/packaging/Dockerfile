# From the top of the sources: docker build -f tools/packaging/Dockerfile -t penstock .
FROM rust:1.95-bookworm AS build
COPY . /src
RUN cargo install --locked --path /src/tools --root /out && strip /out/bin/penstock

FROM debian:bookworm-slim
# A new volume takes its owner from the folder on which it is mounted.
RUN useradd --uid 9092 --user-group --no-create-home --home-dir /var/lib/penstock penstock \
    && install -d -o penstock -g penstock -m 0750 /var/lib/penstock \
        /var/lib/kafka /var/lib/kafka/data /tmp/kafka-logs /tmp/kraft-combined-logs \
    && install -d -o penstock -g penstock /bitnami /bitnami/kafka /bitnami/kafka/data
COPY --from=build /out/bin/penstock /usr/bin/penstock
USER 9092:9092
WORKDIR /var/lib/penstock
VOLUME /var/lib/penstock
# These count only where no settings file, variable or override says otherwise.
ENV PENSTOCK_IMAGE_SETTINGS_FILES=/etc/penstock/server.properties,/mnt/shared/config/server.properties,/bitnami/kafka/config/server.properties,/opt/bitnami/kafka/config/server.properties
ENV PENSTOCK_IMAGE_KAFKA_LOG_DIRS=/var/lib/kafka/data,/bitnami/kafka/data,/tmp/kraft-combined-logs,/tmp/kafka-logs
ENV PENSTOCK_IMAGE_LOG_DIRS=/var/lib/penstock
ENV PENSTOCK_IMAGE_LISTENERS=PLAINTEXT://:9092
ENV PENSTOCK_IMAGE_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092
EXPOSE 9092
ENTRYPOINT ["penstock"]
CMD ["serve"]
