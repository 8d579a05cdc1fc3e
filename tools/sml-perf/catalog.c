/* SPDX-License-Identifier: Apache-2.0 */
#include "catalog.h"

const struct collective collectives[] = {
	{"all_reduce", SML_ALLREDUCE, SOURCE_REDUCTION, .in_place = true, .passes = 2},
	{"reduce", SML_REDUCE, SOURCE_REDUCTION, .to_root = true, .in_place = true},
	{"reduce_scatter", SML_REDUCE_SCATTER, SOURCE_REDUCTION, .split_input = true,
	 .in_place = true, .passes = 1},
	{"broadcast", SML_BROADCAST, SOURCE_ROOT, .in_place = true},
	{"all_gather", SML_ALLGATHER, SOURCE_EACH_RANK, .in_place = true, .passes = 1},
	{"gather", SML_GATHER, SOURCE_EACH_RANK, .to_root = true, .in_place = true, .passes = 1},
	{"scatter", SML_SCATTER, SOURCE_ROOT, .split_input = true, .in_place = true, .passes = 1},
	{"alltoall", SML_ALLTOALL, SOURCE_EACH_RANK, .split_input = true, .in_place = true,
	 .passes = 1},
	{"alltoallv", SML_ALLTOALLV, SOURCE_EACH_RANK, .split_input = true, .passes = 1},
	{"sendrecv", SML_SEND, .source = SOURCE_PREVIOUS_RANK},
	{"barrier", SML_BARRIER, .source = SOURCE_NONE},
	{0},
};

const struct type types[] = {
	{"float", "f32", SML_F32, 4, 24, true},
	{"double", "f64", SML_F64, 8, 53, true},
	{"half", "f16", SML_F16, 2, 11, true},
	{"bfloat16", "bf16", SML_BF16, 2, 8, true},
	{"int8", "i8", SML_I8, 1, 0, true},
	{"uint8", "u8", SML_U8, 1, 0, false},
	{"int32", "i32", SML_I32, 4, 0, true},
	{"int64", "i64", SML_I64, 8, 0, true},
	{0},
};

const struct operation operations[] = {
	{"sum", SML_SUM, false}, {"prod", SML_PROD, false}, {"max", SML_MAX, false},
	{"min", SML_MIN, false}, {"avg", SML_AVG, false},   {"and", SML_AND, true},
	{"or", SML_OR, true},	 {"xor", SML_XOR, true},    {0},
};
