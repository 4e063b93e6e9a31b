# The routes of every instance. The server finds a request's operation and its parameters here.
openapi: 3.1.0
info:
  title: tidemark
  version: ""
  description: >-
    Look-ups read committed state from Redis, so any instance answers for any key. Answers may gain fields. An unknown
    parameter is refused, or where an operation has x-lenient reported in a Warning header. A token of `run --tokens`
    reaches only the operations that have an x-permission.
security: [{bearer: []}, {}]
paths:
  /:
    get:
      operationId: page
      summary: The status page
      x-lenient: true
      responses:
        "200": {description: The page., content: {text/html: {}}}
        default: {description: "The page, which asks for the token.", content: {text/html: {}}}
  /healthz:
    get:
      operationId: health
      summary: Whether the poll loop turns
      x-lenient: true
      security: []
      responses:
        "200": {$ref: "#/components/responses/probe"}
        "503": {$ref: "#/components/responses/probe"}
  /readyz:
    get:
      operationId: readiness
      summary: Whether the instance has its servers, and none of its tasks is starting
      x-lenient: true
      security: []
      responses:
        "200": {$ref: "#/components/responses/probe"}
        "503": {$ref: "#/components/responses/probe"}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      x-lenient: true
      responses:
        "200": {description: The metrics., content: {application/openmetrics-text: {}}}
        default: {$ref: "#/components/responses/problem"}
  /openapi.json:
    get:
      operationId: openapi.root
      summary: This document
      responses:
        "200": {$ref: "#/components/responses/object"}
        default: {$ref: "#/components/responses/problem"}
  /v1/openapi.json:
    get:
      operationId: openapi
      summary: This document
      responses:
        "200": {$ref: "#/components/responses/object"}
        default: {$ref: "#/components/responses/problem"}
  /v1/tasks:
    get:
      operationId: tasks
      summary: This instance's tasks
      x-lenient: true
      responses:
        "200":
          description: By topic and partition.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Task"}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/instances:
    get:
      operationId: instances
      summary: Every instance, with its tasks
      x-lenient: true
      responses:
        "200":
          description: The others are as they last described themselves in Redis.
          content: {application/json: {schema: {$ref: "#/components/schemas/Instances"}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/held:
    get:
      operationId: held
      summary: The keys that hold things which need a person
      x-lenient: true
      parameters:
        - {$ref: "#/components/parameters/after"}
        - name: limit
          in: query
          description: With neither parameter, the answer has up to 20 keys of each task, and no next page.
          schema: {type: integer, minimum: 1, maximum: 1000}
      responses:
        "200":
          description: Longest held first.
          content: {application/json: {schema: {$ref: "#/components/schemas/HeldKeys"}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/topology:
    get:
      operationId: topology
      summary: The graph
      x-lenient: true
      responses:
        "200":
          description: Each node comes after those that feed it.
          content: {application/json: {schema: {$ref: "#/components/schemas/Topology"}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/processors/{name}:
    get:
      operationId: list
      summary: A page of any processor's keys, as it describes them in a list
      description: Any other parameter goes to the processor, as its filter.
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {$ref: "#/components/parameters/prefix"}
        - {$ref: "#/components/parameters/after"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200":
          description: A page may be short, or empty, and still have a next.
          content:
            application/json:
              schema:
                type: object
                required: [next]
                properties: {next: {$ref: "#/components/schemas/Next"}}
                additionalProperties: {type: array, items: {type: object}}
        default: {$ref: "#/components/responses/problem"}
  /v1/processors/{name}/{key}:
    get:
      operationId: view
      summary: What any processor's view says of a key
      description: Any other parameter goes to the processor.
      x-lenient: true
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {$ref: "#/components/parameters/key"}
      responses:
        "200": {description: The view., content: {application/json: {schema: {}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/tables/{name}:
    get:
      operationId: rows
      summary: A page of a table's rows, or with a key one row
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {$ref: "#/components/parameters/prefix"}
        - {$ref: "#/components/parameters/after"}
        - {$ref: "#/components/parameters/limit"}
        - {name: key, in: query, description: In place of the key in the path., schema: {type: string}}
        - {$ref: "#/components/parameters/from"}
        - {$ref: "#/components/parameters/to"}
      responses:
        "200":
          description: A page may be short and still have a next.
          content:
            application/json:
              schema:
                anyOf:
                  - type: object
                    required: [rows, next]
                    properties:
                      rows: {type: array, items: {$ref: "#/components/schemas/TableRow"}}
                      next: {$ref: "#/components/schemas/Next"}
                  - {$ref: "#/components/schemas/TableRow"}
        default: {$ref: "#/components/responses/problem"}
  /v1/tables/{name}/{key}:
    get:
      operationId: row
      summary: A table's row, or a key's open windows
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {$ref: "#/components/parameters/key"}
        - {$ref: "#/components/parameters/from"}
        - {$ref: "#/components/parameters/to"}
        - {$ref: "#/components/parameters/after"}
        - {$ref: "#/components/parameters/limit"}
      responses:
        "200": {description: The row., content: {application/json: {schema: {$ref: "#/components/schemas/TableRow"}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/keys/{name}:
    get:
      operationId: keys
      summary: A processor's keys, in order
      parameters:
        - {$ref: "#/components/parameters/name"}
        - {$ref: "#/components/parameters/prefix"}
        - {$ref: "#/components/parameters/after"}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000, default: 100}}
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema:
                type: object
                required: [keys, next]
                properties: {keys: {type: array, items: {type: string}}, next: {$ref: "#/components/schemas/Next"}}
        default: {$ref: "#/components/responses/problem"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  parameters:
    name: {name: name, in: path, required: true, description: The step., schema: {type: string}}
    key:
      name: key
      in: path
      required: true
      description: Percent-encoded. It may be left out of the path, and given as the parameter key.
      schema: {type: string, maxLength: 1024}
    processor: {name: processor, in: query, description: Chooses among several of the type., schema: {type: string}}
    prefix: {name: prefix, in: query, description: Only the keys that begin with this., schema: {type: string}}
    after: {name: after, in: query, description: The next of the previous page., schema: {type: string}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    from: {name: from, in: query, description: "Only windows that reach this time: RFC 3339, or milliseconds.", schema: {type: string}}
    to: {name: to, in: query, description: Only windows that have begun by this time., schema: {type: string}}
  responses:
    probe: {description: "`ok`, or a line for each cause.", content: {text/plain: {}}}
    object: {description: A JSON object., content: {application/json: {schema: {type: object}}}}
    problem:
      description: 400, 401, 403, 404, 405, 500, or 503 to ask again.
      content: {application/json: {schema: {type: object, required: [error], properties: {error: {type: string}}}}}
  schemas:
    Next: {type: [string, "null"], description: The after of the next page.}
    Task:
      type: object
      required: [topic, partition, state, epoch, offset, lag, refusal, stage]
      properties:
        topic: {type: string}
        partition: {type: integer}
        stage: {type: string}
        state: {enum: [claiming, restoring, running, stalled, waiting, refused, failed]}
        epoch: {type: [integer, "null"]}
        offset: {type: [integer, "null"]}
        lag: {type: [integer, "null"]}
        refusal: {type: [array, "null"], items: {type: string}}
        detail: {type: [string, "null"]}
        restore: {type: [object, "null"], properties: {done: {type: integer}, total: {type: integer}}}
        barrier_wait: {type: [number, "null"]}
        held: {type: integer}
        pending: {type: integer}
        pending_since: {type: [string, "null"]}
        time: {type: [string, "null"]}
        held_by: {type: [string, "null"]}
        paused_for: {type: [string, "null"]}
    Instances:
      type: object
      required: [instance, now, instances, incomplete, expected_tasks, kafka_away]
      properties:
        instance: {type: string, description: The one that answers.}
        now: {type: string}
        incomplete: {type: [string, "null"], description: Why others may be missing.}
        expected_tasks: {type: [integer, "null"], description: How many tasks the application has in all.}
        kafka_away: {type: [string, "null"], description: Why this instance cannot use Kafka.}
        instances:
          type: array
          items:
            type: object
            required: [instance, version, waiting, tasks, silent_for, topology, phase]
            properties:
              instance: {type: string}
              version: {type: string}
              waiting: {type: array, items: {type: string}}
              silent_for: {type: number, description: The seconds since it said this.}
              topology: {type: string, description: The fingerprint of its topology. It is empty for the first release.}
              phase: {enum: [starting, working, standing_by], description: One stands by while its topology is a replaced one.}
              tasks: {type: array, items: {$ref: "#/components/schemas/Task"}}
    HeldKeys:
      type: object
      required: [held_total, keys_total, keys, more, next, incomplete]
      properties:
        held_total: {type: integer}
        keys_total: {type: integer}
        more: {type: integer, description: How many keys follow these.}
        next: {$ref: "#/components/schemas/Next"}
        incomplete: {type: [string, "null"]}
        keys:
          type: array
          items:
            type: object
            required: [processor, key, held, since]
            properties: {processor: {type: string}, key: {type: string}, held: {type: integer}, since: {type: string}}
    Topology:
      type: object
      required: [application, nodes, edges, processors]
      properties:
        application: {type: string}
        nodes: {type: array, items: {type: object, required: [id, name, kind, type, topic, trust, rank]}}
        edges: {type: array, items: {type: object, required: [from, port, to]}}
        processors: {type: array, items: {type: object, required: [name, type, table]}}
        held: {type: object, description: What flagged keys and their things are called.}
    TableRow:
      type: object
      required: [key]
      properties:
        key: {}
        value: {}
        time: {type: string}
        windows: {type: array, items: {type: object, required: [start, end, value]}}
        next: {$ref: "#/components/schemas/Next"}
