-- Every write to a shard. KEYS[1] is its meta; ARGV[1] is the operation and ARGV[2] the prefix of its keys.
-- Numbers stay strings, because Lua's are doubles. Returns nil if the write is not let in.
local meta, operation, prefix = KEYS[1], ARGV[1], ARGV[2]
local held = redis.call('HMGET', meta, 'epoch', 'position', 'writes', 'lineage')

if operation == 'claim' then
  local seen, epoch, lineage, format = ARGV[3], ARGV[4], ARGV[5], ARGV[6]
  if (held[1] or '') ~= seen then return nil end
  if held[4] ~= lineage then
    redis.call('HSET', meta, 'position', '-1', 'fresh', '0', 'dirty', '1')
  end
  redis.call('HSET', meta, 'format', format, 'lineage', lineage, 'writes', '0', 'epoch', epoch)
  return redis.call('HGETALL', meta)
end

if held[1] ~= ARGV[3] then return nil end
if held[2] ~= ARGV[4] or held[3] ~= ARGV[5] then return nil end

-- Redis does not roll back a script that fails, so the shard is dirty until the position is written.
redis.call('HSET', meta, 'dirty', '1')

if operation == 'wipe' then
  redis.call('HSET', meta, 'position', '-1')
  local found = redis.call('SCAN', ARGV[6], 'MATCH', prefix .. '*', 'COUNT', 2000)
  for _, key in ipairs(found[2]) do
    if key ~= meta then redis.call('UNLINK', key) end
  end
  redis.call('HINCRBY', meta, 'writes', 1)
  return found[1]
end

-- From ARGV[9]: runs of a command, a key's suffix, a count, and that many arguments.
local at, last = 9, #ARGV
while at <= last do
  local after = at + 3 + tonumber(ARGV[at + 2])
  redis.call(ARGV[at], prefix .. ARGV[at + 1], unpack(ARGV, at + 3, after - 1))
  at = after
end
redis.call('HINCRBY', meta, 'writes', 1)
redis.call('HSET', meta, 'fresh', ARGV[7], 'dirty', ARGV[8], 'position', ARGV[6])
return '0'
