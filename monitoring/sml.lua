-- SPDX-License-Identifier: Apache-2.0
-- Wireshark dissectors for sml's packets and for SwitchML's. Load this file with
--   tshark -X lua_script:sml.lua -r sml.pcapng
-- or copy it to ~/.local/lib/wireshark/plugins/. daemon/proto/link/wire.h and
-- daemon/switchml/wire.h define the formats.

local function numbered(...)
    local names = {}
    for index, name in ipairs({ ... }) do
        names[index - 1] = name
    end
    return names
end

-- Lua versions differ in their bit operators, so this uses none.
local function bits(value, lowest, count)
    return math.floor(value / 2 ^ lowest) % math.floor(2 ^ count)
end

-- Keeps a dissector on the UDP ports that its preference names.
local function follow_ports(protocol, default)
    local udp_ports = DissectorTable.get("udp.port")
    local current = default

    protocol.prefs.ports = Pref.range("UDP ports", default, "Where to look for it", 65535)
    udp_ports:add(current, protocol)
    function protocol.prefs_changed()
        udp_ports:remove(current, protocol)
        current = protocol.prefs.ports
        udp_ports:add(current, protocol)
    end
end

---- sml ----

local VERSION = 1
local HEADER_BYTES, RECORD_BYTES, RECORD_ALIGN = 38, 16, 8
local CALL_BYTES, OFFER_BYTES, STRIPES_BYTES = 16, 24, 16
local KIND_TRANSFER, KIND_ACK = 2, 4
local OPTION_BYTES, OPTION_ACK_RANGES, RANGE_BYTES = 4, 1, 4
local COLUMN_SIZES, COLUMN_DATA = 1, 3
local TRANSFER_MESSAGE, TRANSFER_DATA, TRANSFER_STRIPES = 2, 3, 4
local TAKEOVER_STANDING = 3

local kinds = numbered("up", "down", "transfer", "ping", "ack", "probe", "probe reply",
    "rail probe")
local columns = numbered("open", "sizes", "confirm")
local transfer_steps = numbered("offer", "grant", "message", "data", "stripes", "query", "answer",
    "withdraw")
local takeover_prefixes = { [0] = "", "take-over contribution to ", "take-over result of " }
local dtypes = numbered("f32", "f64", "f16", "bf16", "i8", "u8", "i32", "i64")
local reductions = numbered("sum", "avg", "min", "max", "prod", "and", "or", "xor")
local collectives = numbered("allreduce", "reduce", "reduce_scatter", "broadcast", "allgather",
    "gather", "scatter", "alltoall", "alltoallv", "barrier")

local sml = Proto("smld", "sml collectives") -- Wireshark's "sml" is Smart Message Language
local field = {
    version = ProtoField.uint8("smld.version", "Version"),
    kind = ProtoField.uint8("smld.kind", "Kind", base.DEC, kinds),
    ack_now = ProtoField.bool("smld.ack_now", "Window is full", 8, nil, 0x1),
    saw_repeat = ProtoField.bool("smld.saw_repeat", "Saw a needless resend", 8, nil, 0x2),
    lane = ProtoField.uint8("smld.lane", "Lane"),
    sender = ProtoField.uint16("smld.sender", "Sending node"),
    sequence = ProtoField.uint16("smld.sequence", "Place in the stream"),
    group = ProtoField.uint64("smld.group", "Group", base.HEX),
    number = ProtoField.uint32("smld.number", "Packet number"),
    ack_largest = ProtoField.uint32("smld.ack_largest", "Highest number received"),
    ack = ProtoField.uint32("smld.ack", "All numbers received up to"),
    ack_range = ProtoField.string("smld.ack_range", "Also received"),
    unsettled = ProtoField.uint16("smld.unsettled", "Numbers not yet acknowledged"),
    ack_bits = ProtoField.uint64("smld.ack_bits", "Numbers received below it", base.HEX),
    credit_up = ProtoField.uint16("smld.credit.up", "Credit for contributions"),
    credit_down = ProtoField.uint16("smld.credit.down", "Credit for results"),
    credit_transfer = ProtoField.uint16("smld.credit.transfer", "Credit for transfers"),

    record = ProtoField.none("smld.record", "Record"),
    op = ProtoField.uint32("smld.op", "Operation"),
    column = ProtoField.uint32("smld.column", "Column"),
    block = ProtoField.uint32("smld.block", "Block"),
    signature = ProtoField.uint32("smld.signature", "Hash of the call", base.HEX),
    bytes = ProtoField.uint16("smld.bytes", "Bytes"),
    dtype = ProtoField.uint8("smld.dtype", "Type", base.DEC, dtypes, 0x07),
    reduction = ProtoField.uint8("smld.reduction", "Reduction", base.DEC, reductions, 0x38),
    bf16_wire = ProtoField.bool("smld.bf16_wire", "Sent as bf16", 8, nil, 0x40),
    int8_wire = ProtoField.bool("smld.int8_wire", "Sent as int8", 8, nil, 0x80),
    packed = ProtoField.bool("smld.packed", "Packed", 8, nil, 0x2),
    split = ProtoField.bool("smld.split", "Continued in the next record", 8, nil, 0x4),
    zero = ProtoField.bool("smld.zero", "All zeros, left out", 8, nil, 0x1),
    data = ProtoField.bytes("smld.data", "Data"),
    length = ProtoField.uint64("smld.length", "Bytes to come"),

    call_count = ProtoField.uint64("smld.call.count", "Elements"),
    call_root = ProtoField.int32("smld.call.root", "Root"),
    call_collective = ProtoField.uint8("smld.call.collective", "Collective", base.DEC, collectives),
    call_dtype = ProtoField.uint8("smld.call.dtype", "Type", base.DEC, dtypes),
    call_reduction = ProtoField.uint8("smld.call.reduction", "Reduction", base.DEC, reductions),
    call_bf16_wire = ProtoField.bool("smld.call.bf16_wire", "Sent as bf16", 8, nil, 0x1),
    call_int8_wire = ProtoField.bool("smld.call.int8_wire", "Sent as int8", 8, nil, 0x2),

    slot = ProtoField.uint16("smld.transfer.slot", "Receiver's slot"),
    receiver = ProtoField.uint16("smld.transfer.receiver", "Receiving rank"),
    step = ProtoField.uint32("smld.transfer.step", "Step", base.DEC, transfer_steps),
    capacity = ProtoField.uint64("smld.transfer.capacity", "Capacity in bytes"),
    source = ProtoField.uint32("smld.transfer.source", "Sending rank"),
    tag = ProtoField.int32("smld.transfer.tag", "Tag"),
    ready = ProtoField.uint32("smld.transfer.ready", "Marks ready"),
    accepts_shorter = ProtoField.uint32("smld.transfer.accepts_shorter", "Accepts less"),
}
sml.fields = field

-- A layout lists { field, bytes }; 0 bytes means that the field shares the byte before it.
local layouts = {
    header = { { "version", 1 }, { "kind", 1 }, { "ack_now", 1 }, { "saw_repeat", 0 },
        { "lane", 1 }, { "sender", 2 }, { "sequence", 2 }, { "group", 8 }, { "number", 4 } },
    ack_bits = { { "ack_largest", 4 }, { "ack_bits", 8 } },
    feedback = { { "ack", 4 }, { "unsettled", 2 } },
    credit = { { "credit_up", 2 }, { "credit_down", 2 }, { "credit_transfer", 2 } },
    collective = { { "op", 4 }, { "column", 4 } },
    transfer = { { "slot", 2 }, { "receiver", 2 }, { "step", 4 } },
    record_end = { { "signature", 4 }, { "bytes", 2 }, { "dtype", 1 }, { "reduction", 0 },
        { "bf16_wire", 0 }, { "int8_wire", 0 }, { "zero", 1 }, { "packed", 0 }, { "split", 0 } },
    call = { { "call_count", 8 }, { "call_root", 4 }, { "call_collective", 1 },
        { "call_dtype", 1 }, { "call_reduction", 1 }, { "call_bf16_wire", 1 },
        { "call_int8_wire", 0 } },
    offer = { { "capacity", 8 }, { "source", 4 }, { "tag", 4 }, { "ready", 4 },
        { "accepts_shorter", 4 } },
    length = { { "length", 8 } },
    stripes = { { "length", 8 }, { "source", 4 } },
}

local function add_fields(tree, buffer, offset, layout)
    for _, entry in ipairs(layout) do
        local name, bytes = entry[1], entry[2]
        tree:add_le(field[name], bytes == 0 and buffer(offset - 1, 1) or buffer(offset, bytes))
        offset = offset + bytes
    end
    return offset
end

-- The layout of a record's payload, and its size; nothing for tensor data.
local function payload_layout(is_transfer, column)
    if is_transfer and (column == TRANSFER_DATA or not transfer_steps[column])
        or not is_transfer and column >= COLUMN_DATA then
        return nil
    elseif column == (is_transfer and TRANSFER_MESSAGE or COLUMN_SIZES) then
        return layouts.length, 8
    elseif is_transfer and column == TRANSFER_STRIPES then
        return layouts.stripes, STRIPES_BYTES
    elseif is_transfer then
        return layouts.offer, OFFER_BYTES
    end
    return layouts.call, CALL_BYTES
end

-- Returns a few words about the record, and where the next one starts.
local function add_record(parent, buffer, offset, kind)
    local column = buffer(offset + 4, 4):le_uint()
    local flags = buffer(offset + 15, 1):uint()
    local is_zero = bits(flags, 0, 1) == 1
    -- An aggregator's take-over borrows the stream of transfers for a collective's records.
    local takeover = bits(flags, 3, 2)
    local is_transfer = kind == KIND_TRANSFER and takeover == 0
    local bytes = is_zero and 0 or buffer(offset + 12, 2):le_uint()
    local start = offset + RECORD_BYTES
    local captured = math.min(bytes, buffer:len() - start)
    local tree = parent:add(field.record, buffer(offset, RECORD_BYTES + captured))
    local layout, layout_bytes = payload_layout(is_transfer, column)
    local words

    if takeover ~= TAKEOVER_STANDING then
        add_fields(tree, buffer, offset, is_transfer and layouts.transfer or layouts.collective)
    end
    add_fields(tree, buffer, offset + 8, layouts.record_end)
    if takeover == TAKEOVER_STANDING then
        words, layout = "take-over standing", nil
    elseif is_transfer then
        words = string.format("%s for rank %d", transfer_steps[column] or "unknown step",
            buffer(offset + 2, 2):le_uint())
    else
        words = string.format("%sop %d %s", takeover_prefixes[takeover], buffer(offset, 4):le_uint(),
            columns[column] or string.format("block %d", column - COLUMN_DATA))
        if column >= COLUMN_DATA then
            tree:add(field.block, buffer(offset + 4, 4), column - COLUMN_DATA):set_generated()
        end
    end
    if layout and captured >= layout_bytes then
        add_fields(tree, buffer, start, layout)
        if layout == layouts.call then
            words = words .. " " .. (collectives[buffer(start + 12, 1):uint()] or "unknown")
        end
    elseif captured > 0 then
        tree:add(field.data, buffer(start, captured))
    end
    tree:append_text(": " .. words)
    return words, start + math.ceil(bytes / RECORD_ALIGN) * RECORD_ALIGN
end

local function add_options(tree, buffer)
    local ack, offset = buffer(20, 4):le_uint(), HEADER_BYTES

    while offset + OPTION_BYTES <= buffer:len() do
        local start = offset + OPTION_BYTES
        local finish = math.min(start + buffer(offset + 2, 2):le_uint(), buffer:len())

        if buffer(offset, 2):le_uint() == OPTION_ACK_RANGES then
            for at = start, finish - RANGE_BYTES, RANGE_BYTES do
                tree:add(field.ack_range, buffer(at, RANGE_BYTES), string.format("%.0f to %.0f",
                    (ack + buffer(at, 2):le_uint()) % 2 ^ 32,
                    (ack + buffer(at + 2, 2):le_uint()) % 2 ^ 32))
            end
        end
        offset = finish
    end
end

function sml.dissector(buffer, info, root)
    if buffer:len() < HEADER_BYTES or buffer(0, 1):uint() ~= VERSION
        or not kinds[buffer(1, 1):uint()] then
        return 0
    end
    local kind = buffer(1, 1):uint()
    local tree = root:add(sml, buffer())
    local has_feedback = bits(buffer(2, 1):uint(), 2, 1) == 1
    local offset = HEADER_BYTES
    local records = {}

    add_fields(tree, buffer, 0, layouts.header)
    add_fields(tree, buffer, 20, has_feedback and layouts.feedback or layouts.ack_bits)
    add_fields(tree, buffer, 32, layouts.credit)
    if kind == KIND_ACK and has_feedback then
        add_options(tree, buffer)
    end
    while kind <= KIND_TRANSFER and offset + RECORD_BYTES <= buffer:len() do
        records[#records + 1], offset = add_record(tree, buffer, offset, kind)
    end
    info.cols.protocol = "SMLD"
    info.cols.info = string.format("%s lane %d #%d ack %d%s%s", kinds[kind], buffer(3, 1):uint(),
        buffer(16, 4):le_uint(), buffer(20, 4):le_uint(), #records > 0 and ": " or "",
        table.concat(records, ", "))
    return buffer:len()
end

follow_ports(sml, "7740-7755")

---- SwitchML ----

local SWITCHML_HEADER_BYTES = 10
local SWITCHML_TYPE = 1
local element_counts = { [1] = "64 elements", [3] = "256 elements" }

local switchml = Proto("switchml", "SwitchML")
local switch_field = {
    type = ProtoField.uint8("switchml.type", "Type", base.DEC, nil, 0xf0),
    size = ProtoField.uint8("switchml.size", "Size", base.DEC, element_counts, 0x07),
    job = ProtoField.uint8("switchml.job", "Job"),
    packet = ProtoField.uint32("switchml.packet", "Packet"),
    set = ProtoField.uint16("switchml.set", "Set", base.DEC, nil, 0x8000),
    slot = ProtoField.uint16("switchml.slot", "Slot", base.DEC, nil, 0x3fff),
    exponent = ProtoField.int8("switchml.exponent", "Exponent"),
    values = ProtoField.bytes("switchml.values", "Values"),
    value = ProtoField.int32("switchml.value", "Value"),
}
switchml.fields = switch_field

function switchml.dissector(buffer, info, root)
    if buffer:len() < SWITCHML_HEADER_BYTES or bits(buffer(0, 1):uint(), 4, 4) ~= SWITCHML_TYPE then
        return 0
    end
    local tree = root:add(switchml, buffer())
    local pool = buffer(6, 2)

    tree:add(switch_field.type, buffer(0, 1))
    tree:add(switch_field.size, buffer(0, 1))
    tree:add(switch_field.job, buffer(1, 1))
    tree:add_le(switch_field.packet, buffer(2, 4))
    tree:add(switch_field.set, pool)
    tree:add(switch_field.slot, pool)
    tree:add(switch_field.exponent, buffer(8, 1))
    tree:add(switch_field.exponent, buffer(9, 1))
    if buffer:len() > SWITCHML_HEADER_BYTES then
        local values = tree:add(switch_field.values, buffer(SWITCHML_HEADER_BYTES))
        for offset = SWITCHML_HEADER_BYTES, buffer:len() - 4, 4 do
            values:add(switch_field.value, buffer(offset, 4))
        end
    end
    info.cols.protocol = "SwitchML"
    info.cols.info = string.format("job %d packet %d slot %d set %d", buffer(1, 1):uint(),
        buffer(2, 4):le_uint(), bits(pool:uint(), 0, 14), bits(pool:uint(), 15, 1))
    return buffer:len()
end

follow_ports(switchml, "48864-48879")
