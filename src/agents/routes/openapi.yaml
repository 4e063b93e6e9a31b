# The routes of groups and lanes. The schemas that are not here are made from the types.
paths:
  /v1/groups:
    get:
      operationId: groups.list
      summary: A page of groups, in order of id
      parameters:
        - {$ref: "#/components/parameters/processor"}
        - {name: status, in: query, schema: {enum: [open, completed]}}
        - {name: failed, in: query, description: Whether any member has failed., schema: {type: boolean}}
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
                required: [groups, next]
                properties:
                  groups: {type: array, items: {$ref: "#/components/schemas/ListedGroup"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/problem"}
  /v1/groups/{id}:
    get:
      operationId: groups.view
      summary: A group's ledger, with a page of its members and its latest rejections
      x-lenient: true
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
        - {$ref: "#/components/parameters/processor"}
        - {name: status, in: query, description: Only such members., schema: {enum: [requested, running, succeeded, failed]}}
        - {name: member, in: query, description: Only this member., schema: {type: string}}
        - {$ref: "#/components/parameters/after"}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, maximum: 10000, default: 100}}
      responses:
        "200": {description: The group., content: {application/json: {schema: {$ref: "#/components/schemas/View"}}}}
        default: {$ref: "#/components/responses/problem"}
  /v1/lanes:
    get:
      operationId: lanes.list
      summary: A page of lanes, in order of name
      parameters:
        - {$ref: "#/components/parameters/processor"}
        - {name: pending, in: query, description: Whether any entry is pending., schema: {type: boolean}}
        - {name: held, in: query, description: Whether any entry is held., schema: {type: boolean}}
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
                required: [lanes, next]
                properties:
                  lanes: {type: array, items: {$ref: "#/components/schemas/ListedLane"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/problem"}
  /v1/lanes/{lane}:
    get:
      operationId: lanes.view
      summary: A lane's latest digest with today's counts, its held wakes and its consumed hashes
      x-lenient: true
      x-permission: read
      parameters:
        - {$ref: "#/components/parameters/lane"}
        - {$ref: "#/components/parameters/processor"}
        - {name: limit, in: query, description: The rows of each of the two lists., schema: {type: integer, default: 100}}
        - {name: held_after, in: query, description: The held_next of the previous page., schema: {type: integer}}
        - {name: consumed_after, in: query, description: The consumed_next of the previous page., schema: {type: integer}}
      responses:
        "200":
          description: The lane.
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Digest"}]
                required: [pending_since, held_wakes, held_next, consumed, consumed_next, import]
                properties:
                  pending_since: {type: [string, "null"]}
                  held_wakes: {type: array, items: {type: object, required: [seq, reason, detail, advice, since, wake]}}
                  held_next: {type: [integer, "null"]}
                  consumed: {type: array, items: {$ref: "#/components/schemas/Consumed"}}
                  consumed_next: {type: [integer, "null"]}
                  import: {type: [object, "null"]}
        default: {$ref: "#/components/responses/problem"}
  /v1/lanes/{lane}/digest:
    get:
      operationId: lanes.digest
      summary: The latest written digest, or a later one when it comes
      x-permission: read
      parameters:
        - {$ref: "#/components/parameters/lane"}
        - {$ref: "#/components/parameters/processor"}
        - {name: after, in: query, description: Only a digest with a higher revision., schema: {type: integer, minimum: 0}}
        - {name: wait, in: query, description: "How long to wait for one, such as 30s. At most 10m.", schema: {type: string}}
        - {name: Last-Event-ID, in: header, description: The revision that a stream goes on after., schema: {type: string}}
      responses:
        "200":
          description: The digest. Each event of a stream has one as JSON, and its revision as its id.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Digest"}}
            text/plain: {}
            text/markdown: {}
            text/event-stream: {}
        "204": {description: None came.}
        default: {$ref: "#/components/responses/problem"}
  /v1/lanes/{lane}/acks:
    post:
      operationId: lanes.ack
      summary: Sends an ack through Kafka, and answers with its watermark
      x-permission: ack
      parameters:
        - {$ref: "#/components/parameters/lane"}
        - {$ref: "#/components/parameters/processor"}
        - {name: wait, in: query, description: How long to wait for the watermark., schema: {type: string, default: 10s}}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [upto, digest]
              properties:
                upto: {type: integer, minimum: 0, description: The highest seq to ack.}
                digest: {type: integer, minimum: 0, description: The revision of the digest that was read.}
      responses:
        "200":
          description: The watermark, also if the ack was clamped.
          content: {application/json: {schema: {$ref: "#/components/schemas/Watermark"}}}
        "202":
          description: Kafka has the ack, and no watermark came in time. It takes effect whenever it is read.
          content: {application/json: {schema: {type: object, required: [lane, ack, requested]}}}
        default: {$ref: "#/components/responses/problem"}
components:
  parameters:
    lane: {name: lane, in: path, required: true, description: Percent-encoded., schema: {type: string, maxLength: 1024}}
  schemas:
    ListedGroup:
      type: object
      required: [group, status, reason, label, expected, requested, running, succeeded, failed, deadline, lane]
      properties:
        group: {type: string}
        status: {enum: [open, completed]}
        reason: {type: [string, "null"]}
        label: {type: [string, "null"]}
        expected: {type: [integer, "null"]}
        requested: {type: integer}
        running: {type: integer}
        succeeded: {type: integer}
        failed: {type: integer}
        deadline: {type: [string, "null"]}
        lane: {type: string}
    ListedLane:
      type: object
      required: [lane, pending, held_total, pending_since, revision, consumed_seq, observed_seq]
      properties:
        lane: {type: string}
        pending: {type: integer, description: The held entries included.}
        held_total: {type: integer}
        pending_since: {type: [string, "null"]}
        revision: {type: integer}
        consumed_seq: {type: integer}
        observed_seq: {type: integer}
