apiVersion: v2
name: tidemark
description: A stream processor for work fanned out to many agents over Kafka
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [kafka, redis, stream-processing, cloudevents]
