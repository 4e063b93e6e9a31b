# For trying tidemark: `docker compose up --build`. Nothing is secured or kept, so ports are open on loopback only.
#   http://127.0.0.1:8080   the status page
#   http://127.0.0.1:16686  Jaeger
# Kafka and Redis are at their usual ports, where tidemark's commands look by default.
name: tidemark

services:
  tidemark:
    build: .
    command: [run, --listen=0.0.0.0:8080, --instance=compose]
    environment:
      TIDEMARK_TOPOLOGY: /etc/tidemark/try.yaml
      TIDEMARK_BROKERS: kafka:19092
      TIDEMARK_REDIS: redis://redis:6379
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    volumes: ["./topologies:/etc/tidemark:ro"]
    ports: ["127.0.0.1:8080:8080"]
    read_only: true
    stop_grace_period: 30s
    # It waits for its servers by itself.
    depends_on: [kafka, redis, jaeger]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    ports: ["127.0.0.1:9092:9092"]

  redis:
    image: redis:7
    command: [redis-server, --save, "", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]

  jaeger:
    image: jaegertracing/jaeger:2.5.0
    ports: ["127.0.0.1:16686:16686"]
