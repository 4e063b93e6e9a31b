-- Every write to a shard. ARGV[1] is the operation. Returns nil if the write is not let in.
--
-- KEYS are the shard's meta, its sizes, a key that never exists, and then every other key that is touched. The third
-- has a cluster refuse the script on both nodes for as long as the slot is being moved.
-- Numbers stay strings, because Lua's are doubles.
local meta, sizes, first, operation = KEYS[1], KEYS[2], 4, ARGV[1]

if operation == 'remove' then
  return redis.call('UNLINK', unpack(KEYS))
end

local epoch, position, writes, lineage, sized =
  unpack(redis.call('HMGET', meta, 'epoch', 'position', 'writes', 'lineage', 'sized'))
sized = sized and sized == epoch

local function suffix(key)
  return string.sub(key, #meta - #'meta' + 1)
end

local function size_command(key)
  return suffix(key) == 'timers' and 'ZCARD' or 'HLEN'
end

-- The sizes are a key that can be lost too, so they bear the fence that they belong to.
local function stamp()
  local fence = redis.call('HMGET', meta, 'epoch', 'writes')
  redis.call('HSET', sizes, 'meta', fence[1] .. '/' .. fence[2])
  redis.call('HSET', meta, 'sized', fence[1])
end

local function has_lost_sizes()
  return sized and redis.call('HGET', sizes, 'meta') ~= epoch .. '/' .. writes
end

-- The epoch stays, so no stale owner gets in. The owner's next read or write fails, and its next claim finds nothing.
local function discard()
  redis.call('HSET', meta, 'position', '-1', 'fresh', '0', 'dirty', '1')
  redis.call('HINCRBY', meta, 'writes', 1)
  redis.call('HDEL', meta, 'sized')
  sized = false
end

local function partial()
  discard()
  return redis.error_reply('PARTIAL the shard has lost keys')
end

if operation == 'claim' then
  if (epoch or '') ~= ARGV[2] then return nil end
  if lineage ~= ARGV[4] or has_lost_sizes() then discard() end
  redis.call('HSET', meta, 'format', ARGV[5], 'lineage', ARGV[4], 'writes', '0', 'epoch', ARGV[3])
  if sized then stamp() else redis.call('UNLINK', sizes) end
  return redis.call('HGETALL', meta)
end

if epoch ~= ARGV[2] then return nil end

if operation == 'discard' then
  discard()
  return 0
end

if position ~= ARGV[3] or writes ~= ARGV[4] then return nil end

-- Adds keys to the sizes of a shard that was written without them. ARGV[5] says that these are the last.
if operation == 'size' then
  for index = first, #KEYS do
    local size = redis.pcall(size_command(KEYS[index]), KEYS[index])
    if type(size) == 'number' then redis.call('HSET', sizes, suffix(KEYS[index]), size) end
  end
  if ARGV[5] == '1' then stamp() end
  return 0
end

-- Redis does not roll back a script that fails, so the shard is dirty until the position is written.
redis.call('HSET', meta, 'dirty', '1')

-- ARGV[5] says whether sizes are kept from here on.
if operation == 'wipe' then
  redis.call('HSET', meta, 'position', '-1')
  redis.call('HDEL', meta, 'sized')
  redis.call('UNLINK', unpack(KEYS, 2))
  redis.call('HINCRBY', meta, 'writes', 1)
  if ARGV[5] == '1' then stamp() end
  return 0
end

if has_lost_sizes() then return partial() end

-- From ARGV[8], for each key: a count, which is negative for removals, and that many arguments.
local at, timers = 8, string.sub(meta, 1, -#'meta' - 1) .. 'timers'
for index = first, #KEYS do
  local key, count, size = KEYS[index], tonumber(ARGV[at]), nil
  if sized then
    size = redis.call(size_command(key), key)
    if size ~= tonumber(redis.call('HGET', sizes, suffix(key)) or 0) then return partial() end
  end
  local command = key == timers and (count > 0 and 'ZADD' or 'ZREM') or (count > 0 and 'HSET' or 'HDEL')
  local changed = redis.call(command, key, unpack(ARGV, at + 1, at + math.abs(count)))
  if sized and changed > 0 then
    size = count > 0 and size + changed or size - changed
    if size > 0 then redis.call('HSET', sizes, suffix(key), size) else redis.call('HDEL', sizes, suffix(key)) end
  end
  at = at + 1 + math.abs(count)
end
redis.call('HINCRBY', meta, 'writes', 1)
if sized then stamp() end
redis.call('HSET', meta, 'fresh', ARGV[6], 'dirty', ARGV[7], 'position', ARGV[5])
return 0
