-- A lease and a reservation are keys that the server expires. A lock's path is its tenant and name.

local function lease(path) return prefix .. 'lease:' .. path end
local function reservation(path) return prefix .. 'reservation:' .. path end

local function holds(path, holder) return call('HGET', lease(path), 'holder') == holder end

local function is_reserved_by_another(path, holder)
  local waiter = call('GET', reservation(path))
  return waiter and waiter ~= holder
end

local function is_free(path, holder)
  return call('EXISTS', lease(path)) == 0 and not is_reserved_by_another(path, holder)
end

operations.is_free = is_free

function operations.acquire(path, holder, ttl, reserve)
  if holds(path, holder) or is_free(path, holder) then
    local token = next_number()
    call('HSET', lease(path), 'holder', holder, 'token', token)
    call('PEXPIRE', lease(path), millis(ttl))
    call('DEL', reservation(path))
    return token
  end
  if tonumber(reserve) > 0 and not is_reserved_by_another(path, holder) then
    call('SET', reservation(path), holder, 'PX', millis(reserve))
  end
  return false
end

function operations.renew(path, holder, ttl)
  return holds(path, holder) and call('PEXPIRE', lease(path), millis(ttl))
end

function operations.release(path, holder)
  local was_held = holds(path, holder)
  if was_held or call('GET', reservation(path)) == holder then
    call('DEL', was_held and lease(path) or reservation(path))
    notify(path)
  end
  return was_held
end

function operations.read(path)
  local token = call('HGET', lease(path), 'token')
  return token and { token, seconds(now + call('PTTL', lease(path)) / 1000) }
end

function operations.counter() return call('GET', prefix .. 'counter') end
