# The chart runs tidemark alone. Kafka and Redis are yours. docs/deployment.md has worked examples.

replicaCount: 2

image:
  # Build it from the Dockerfile, and push it where your cluster can pull it.
  repository: tidemark
  # Default: the chart's appVersion.
  tag: ""
  # sha256:…, which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""

# The text of the topology file: pass yours with --set-file topology=FILE. A change rolls the pods.
# It is text, because Helm would merge a map of yours with this one. This default checks no signatures.
topology: |
  application: agents
  dead_letter: dead-letters
  sources:
    responses: {topic: responses}
    wakes: {topic: wakes, types: [dev.tidemark.wake.v1]}
    acks: {topic: acks}
  processors:
    groups: {type: groups, inputs: [responses]}
    lanes: {type: lanes, inputs: [wakes, acks, groups.wakes], debounce: 250ms, coalesce: true, ahead: 10, remind_after: 1h}
  sinks:
    ledger: {topic: ledger, inputs: [groups.ledger]}
    digests: {topic: digests, inputs: [lanes.digests]}
    watermarks: {topic: watermarks, inputs: [lanes.watermarks]}
    alarms: {topic: alarms, inputs: [lanes.alarms]}

# Before any pod is replaced, a Job runs `tidemark plan --apply` with the new topology, and the release fails if that does.
# Before an install it runs `validate`. Without it, the pods of a rollback stand by until someone runs that command.
preflight:
  enabled: true
  # The steps whose state means the same after an edit that `plan` refuses. Set it for one upgrade.
  accept: []

# Schema files, which appear beside the topology: --set-file 'schemas.order\.avsc=FILE'. A change rolls the pods.
schemas: {}

keys:
  # Its entries appear beside the topology, so `keys: {file: keys.json}` names the entry keys.json.
  # Running pods pick up a change.
  existingSecret: ""

# The key of sinks with `sign: true`, and of acks that come over HTTP. The Secret holds the seed that keygen wrote.
signing:
  kid: ""
  key: {existingSecret: "", key: seed}

kafka:
  brokers: kafka:9092
  # librdkafka settings, such as {client.rack: a}. They win over those derived below. Put no secrets here.
  settings: {}
  tls:
    enabled: false
    # The brokers' authority. Default: the system's.
    ca: {existingSecret: "", key: ca.crt}
    # For brokers that ask for a client certificate.
    client: {existingSecret: "", certKey: tls.crt, keyKey: tls.key}
  sasl:
    # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM. Empty: no SASL.
    mechanism: ""
    # With an OAuth token endpoint, these are the client id and the client secret.
    # With OAUTHBEARER and no endpoint, the Secret holds the token itself.
    username: ""
    password: {existingSecret: "", key: password}
    oauth: {tokenEndpoint: "", scope: ""}
    # AWS_MSK_IAM signs in as the pod's role: see serviceAccount.annotations. Default region: the one in a broker's name.
    aws: {region: ""}

redis:
  # redis[s]://[USER@]HOST:PORT, redis[s]+sentinel://[USER@]HOST:PORT,…/MASTER or redis[s]+cluster://[USER@]HOST:PORT,…
  url: redis://redis:6379
  password: {existingSecret: "", key: password}
  tls:
    ca: {existingSecret: "", key: ca.crt}
    client: {existingSecret: "", certKey: tls.crt, keyKey: tls.key}

http:
  port: 8080
  # A bearer token that guards everything but the probes.
  token: {existingSecret: "", key: token}
  # A file of tokens that each reach some lanes. Running pods pick up a change. The page and metrics then need the token above.
  tokens: {existingSecret: "", key: tokens.yaml}

# text or json.
logFormat: json
# The most tasks that a pod admits. Null: no limit.
maxTasks: null
# tidemark is given five seconds less, to commit and hand over before the kubelet kills it.
terminationGracePeriodSeconds: 30

tracing:
  # An OTLP endpoint, such as http://jaeger:4318. Empty: no traces.
  endpoint: ""
  # http/protobuf or grpc. Default: the first.
  protocol: ""
  tls:
    ca: {existingSecret: "", key: ca.crt}
    client: {existingSecret: "", certKey: tls.crt, keyKey: tls.key}
  # The share of new traces to keep. A record's own sampled flag wins.
  sampleRatio: 0.01

# For `run`. The Jobs get those about Kafka and Redis too, and the toolbox none.
extraArgs: []
# For other OTEL_* settings, and for ${VARIABLES} in the topology.
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
# Containers, as in a pod's spec. The chart's Jobs have them too. Sidecars need Kubernetes 1.29.
initContainers: []
sidecars: []

resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

# Live means that the poll loop turns. An outage of Kafka or Redis makes a pod unready, and restarts nothing.
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 3}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 2}
startupProbe: {periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 60}

# On OpenShift the pods leave user 65532 out, and take the namespace's ids. auto, true or false.
openshift: auto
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
# Default: prefer a node that has no other pod of this release.
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

serviceAccount:
  create: true
  name: ""
  # On EKS, {eks.amazonaws.com/role-arn: ARN} gives the pods a role.
  annotations: {}

service:
  type: ClusterIP
  port: 8080
  annotations: {}

# For the status page and the API. Let its proxy wait for longer than a waiting request does.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}
  # Say true if the Ingress itself signs people in. Otherwise it needs http.token.
  guarded: false

# A CronJob that writes APPLICATION-TIME.backup to a volume, and keeps the latest.
backup:
  enabled: false
  existingClaim: ""
  schedule: "17 3 * * *"
  timeZone: ""
  keep: 7

# A pod for `kubectl exec`, with the topology, the servers and the backups in /backups: for commands that need the others stopped.
toolbox:
  enabled: false

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Who may reach the HTTP port. Add your Prometheus and your Ingress controller.
  from:
    - podSelector: {}
  # Where pods may connect, beside DNS. Null: to the usual ports of Kafka, Redis, Sentinel and OTLP, and to every port that
  # these values or the topology's registry name. A list of rules takes the place of those.
  egress: null
  # More rules, such as one for a port that only a broker or a Sentinel tells of.
  extraEgress: []

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
# The rules cover every application that a Prometheus scrapes, so turn them on in one release.
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Scales on the consumer group's lag, in place of replicaCount. Never to zero: deadlines need a running pod.
keda:
  enabled: false
  minReplicaCount: 2
  maxReplicaCount: 6
  # Records of lag for each pod.
  lagThreshold: 50000
  # More for KEDA's Kafka trigger.
  metadata: {}
  # A TriggerAuthentication of your own. Default: one with the pods' TLS and SASL.
  authenticationRef: ""
# For the brokers' full names, which KEDA needs.
clusterDomain: cluster.local

strimzi:
  # The name of the Kafka resource, and the namespace that its operators watch (default: the release's).
  # What `kafka` leaves open is then taken from Strimzi's Secrets: the authority, and the user's password or certificate.
  cluster: ""
  namespace: ""
  # Older operators serve kafka.strimzi.io/v1beta2.
  apiVersion: kafka.strimzi.io/v1
  # A KafkaTopic for each sink and for dead letters. They are kept on uninstall.
  topics:
    enabled: false
  # A KafkaUser with the ACLs that `tidemark describe` prints, named as the release's other resources are.
  user:
    enabled: false
    # scram-sha-512 or tls.
    authentication: scram-sha-512
    # Also every right on the topics whose names begin with the application's and a dash, and Delete on the group.
    # drop, restore, repartition and reset need that, and so does a renamed processor once its `was` is gone.
    operations: false
