-- The request, and rows as tables: the record, then a slot for each cell or measure in use.
local q = cjson.decode(ARGV[2])
local resume = ARGV[3] and cjson.decode(ARGV[3])
local slots, width, last_cell = {}, 1, -1

local function new_slot()
  width = width + 1
  return width
end

local function slot_of(position)
  slots[position] = slots[position] or new_slot()
  last_cell = max(last_cell, position)
  return slots[position]
end

local function parse(record)
  local row, from = {record, false, false, false}, 1
  for position = 0, last_cell do
    local to, slot = find(record, "\0", from, true), slots[position]
    if slot then row[slot] = sub(record, from, to - 1) end
    from = to + 1
  end
  return row
end
