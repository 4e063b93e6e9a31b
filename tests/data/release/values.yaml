
replicaCount: 2

image:
  repository: tidemark
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""

topology: |
  application: agents
  dead_letter: dead-letters
  sources:
    responses: {topic: responses}
    wakes: {topic: wakes, types: [dev.tidemark.wake.v1]}
    acks: {topic: acks}
  processors:
    groups: {type: groups, inputs: [responses]}
    lanes: {type: lanes, inputs: [wakes, acks, groups.wakes]}
  sinks:
    ledger: {topic: ledger, inputs: [groups.ledger]}
    digests: {topic: digests, inputs: [lanes.digests]}
    watermarks: {topic: watermarks, inputs: [lanes.watermarks]}
    alarms: {topic: alarms, inputs: [lanes.alarms]}

keys:
  existingSecret: ""

kafka:
  brokers: kafka:9092
  settings: {}
  tls:
    enabled: false
    ca: {existingSecret: "", key: ca.crt}
    client: {existingSecret: "", certKey: tls.crt, keyKey: tls.key}
  sasl:
    mechanism: ""
    username: ""
    password: {existingSecret: "", key: password}
    oauth: {tokenEndpoint: "", scope: ""}

redis:
  url: redis://redis:6379
  password: {existingSecret: "", key: password}
  tls:
    ca: {existingSecret: "", key: ca.crt}
    client: {existingSecret: "", certKey: tls.crt, keyKey: tls.key}

http:
  port: 8080
  token: {existingSecret: "", key: token}

logFormat: json
maxTasks: null
terminationGracePeriodSeconds: 30

tracing:
  endpoint: ""
  sampleRatio: 0.01

extraArgs: []
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 3}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 2}
startupProbe: {periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 60}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

serviceAccount:
  create: true
  name: ""
  annotations: {}

service:
  type: ClusterIP
  port: 8080
  annotations: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  from:
    - podSelector: {}
  egress:
    - ports: [{port: 9092}, {port: 9093}, {port: 6379}, {port: 26379}, {port: 4318}]

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

keda:
  enabled: false
  minReplicaCount: 2
  maxReplicaCount: 6
  lagThreshold: 50000
  metadata: {}
  authenticationRef: ""

strimzi:
  cluster: ""
  namespace: ""
  apiVersion: kafka.strimzi.io/v1
  topics:
    enabled: false
  user:
    enabled: false
    authentication: scram-sha-512
