-- Every write to a shard. ARGV[1] is the operation. Returns nil if the write is not let in.
--
-- KEYS are the shard's meta, its sizes, its index of keys, a key that never exists, and then every other key that is
-- touched. The fourth has a cluster refuse the script on both nodes for as long as the slot is being moved.
-- Numbers stay strings, because Lua's are doubles.
local meta, sizes, keys, first, operation = KEYS[1], KEYS[2], KEYS[3], 5, ARGV[1]

-- A hash with more fields than this has their names in a sorted set too.
local UNINDEXED = 512

if operation == 'remove' then
  return redis.call('UNLINK', unpack(KEYS))
end

local epoch, position, writes, lineage, sized, indexed, ordered, dirty, counted = unpack(redis.call(
  'HMGET', meta, 'epoch', 'position', 'writes', 'lineage', 'sized', 'indexed', 'ordered', 'dirty', 'counted'))
sized, indexed = sized and sized == epoch, indexed and indexed == epoch

local function suffix(key)
  return string.sub(key, #meta - #'meta' + 1)
end

local function size_command(key)
  return (key == keys or suffix(key) == 'timers') and 'ZCARD' or 'HLEN'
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

-- An owner takes a key that the index lacks for a new one, so the index is counted on any server.
local function has_whole_index()
  return redis.call('ZCARD', keys) == tonumber(counted)
end

local function count_index()
  local count = redis.call('ZCARD', keys)
  redis.call('HSET', meta, 'counted', count)
  return count
end

-- The epoch stays, so no stale owner gets in. The owner's next read or write fails, and its next claim finds nothing.
local function discard()
  redis.call('HSET', meta, 'position', '-1', 'fresh', '0', 'dirty', '1')
  redis.call('HINCRBY', meta, 'writes', 1)
  redis.call('HDEL', meta, 'sized', 'indexed')
  sized, indexed = false, false
end

local function partial()
  discard()
  return redis.error_reply('PARTIAL the shard has lost keys')
end

-- Adds names to a sorted set or removes them: every `step`th of a list, from one index to another.
local function index(set, adding, names, from, to, step)
  local words = {}
  for at = from, to, step do
    if adding then words[#words + 1] = '0' end
    words[#words + 1] = names[at]
    if #words >= 2000 or at + step > to then
      redis.call(adding and 'ZADD' or 'ZREM', set, unpack(words))
      words = {}
    end
  end
end

-- ARGV[6] says whether large keys are to have their order kept, and ARGV[7] how many shards the processor has.
if operation == 'claim' then
  if (epoch or '') ~= ARGV[2] then return nil end
  if lineage ~= ARGV[4] or has_lost_sizes() then discard() end
  redis.call('HSET', meta, 'format', ARGV[5], 'lineage', ARGV[4], 'writes', '0', 'epoch', ARGV[3])
  redis.call('HSET', meta, 'ordered', ARGV[6])
  if ARGV[7] then redis.call('HSET', meta, 'partitions', ARGV[7]) end
  if indexed and ordered == ARGV[6] and has_whole_index() then
    redis.call('HSET', meta, 'indexed', ARGV[3])
  else
    redis.call('UNLINK', keys)
    sized = false
  end
  if sized then stamp() else redis.call('UNLINK', sizes) end
  return redis.call('HGETALL', meta)
end

if epoch ~= ARGV[2] then return nil end

if operation == 'discard' then
  discard()
  return 0
end

if position ~= ARGV[3] or writes ~= ARGV[4] then return nil end

-- The next three bring a shard that was written without its indexes or its sizes up to date, a part at a time.
-- Takes hashes, each with its order. Counts the fields of each that is new to the index, and removes its order.
if operation == 'index' then
  local counts = {}
  for at = first, #KEYS, 2 do
    local count = redis.pcall('HLEN', KEYS[at])
    if type(count) ~= 'number' then count = 0 end
    local is_known = count > 0 and redis.call('ZADD', keys, '0', string.sub(suffix(KEYS[at]), 3)) == 0
    if not is_known then redis.call('UNLINK', KEYS[at + 1]) end
    counts[#counts + 1] = is_known and 0 or count
  end
  redis.call('HINCRBY', meta, 'writes', 1)
  return counts
end

-- Adds names to an order. With none it says that the indexes are whole.
if operation == 'order' then
  if #KEYS < first then
    count_index()
    redis.call('HSET', meta, 'indexed', epoch)
  else
    index(KEYS[first], true, ARGV, 5, #ARGV, 1)
  end
  redis.call('HINCRBY', meta, 'writes', 1)
  return 0
end

-- Adds keys to the sizes. ARGV[5] says that these are the last.
if operation == 'size' then
  for at = first, #KEYS do
    local size = redis.pcall(size_command(KEYS[at]), KEYS[at])
    if type(size) == 'number' then redis.call('HSET', sizes, suffix(KEYS[at]), size) end
  end
  if ARGV[5] == '1' then stamp() end
  return 0
end

-- Redis does not roll back a script that fails, so the shard is dirty until the position is written.
redis.call('HSET', meta, 'dirty', '1')

-- ARGV[5] says whether sizes are kept from here on.
if operation == 'wipe' then
  redis.call('HSET', meta, 'position', '-1', 'indexed', epoch, 'counted', '0')
  redis.call('HDEL', meta, 'sized')
  redis.call('UNLINK', unpack(KEYS, 2))
  redis.call('HINCRBY', meta, 'writes', 1)
  if ARGV[5] == '1' then stamp() end
  return 0
end

if has_lost_sizes() then return partial() end

local function has_lost_entries(key, size)
  return sized and size ~= tonumber(redis.call('HGET', sizes, suffix(key)) or 0)
end

local function note_size(key, size)
  if not sized then return end
  if size > 0 then redis.call('HSET', sizes, suffix(key), size) else redis.call('HDEL', sizes, suffix(key)) end
end

-- The other keys come in pairs: a hash and its order, or the timers twice. From ARGV[8], for each pair: a count, which
-- is negative for removals, and that many arguments.
local from, exists = 8, {}
for at = first, #KEYS, 2 do
  local key, order, count = KEYS[at], KEYS[at + 1], tonumber(ARGV[from])
  local adding, is_hash, to = count > 0, key ~= order, from + math.abs(count)
  local before = redis.call(is_hash and 'HLEN' or 'ZCARD', key)
  local had_order = is_hash and indexed and ordered == '1' and before > UNINDEXED
  if has_lost_entries(key, before) or had_order and redis.call('ZCARD', order) ~= before then return partial() end
  local command = is_hash and (adding and 'HSET' or 'HDEL') or (adding and 'ZADD' or 'ZREM')
  local changed = redis.call(command, key, unpack(ARGV, from + 1, to))
  local after = adding and before + changed or before - changed
  -- In a dirty shard, a script that failed may have made or emptied this hash and not come as far as the index.
  if is_hash and (before == 0 or after == 0 or dirty == '1') then exists[string.sub(suffix(key), 3)] = after > 0 end
  if changed > 0 then
    local has_order = is_hash and indexed and ordered == '1' and after > UNINDEXED
    note_size(key, after)
    if had_order ~= has_order then redis.call('UNLINK', order) end
    if had_order and has_order then
      index(order, adding, ARGV, from + 1, to, adding and 2 or 1)
    elseif has_order then
      index(order, true, redis.call('HKEYS', key), 1, after, 1)
    end
  end
  from = to + 1
end
if indexed and next(exists) then
  if not has_whole_index() then return partial() end
  local new, gone = {}, {}
  for name, is_new in pairs(exists) do table.insert(is_new and new or gone, name) end
  index(keys, true, new, 1, #new, 1)
  index(keys, false, gone, 1, #gone, 1)
  note_size(keys, count_index())
end
redis.call('HINCRBY', meta, 'writes', 1)
if sized then stamp() end
redis.call('HSET', meta, 'fresh', ARGV[6], 'dirty', ARGV[7], 'position', ARGV[5])
return 0
