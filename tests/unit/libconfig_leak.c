/* SPDX-License-Identifier: Apache-2.0 */
/* libconfig 1.5 leaks the text that precedes a syntax error; smld exits then. */
const char *__lsan_default_suppressions(void);

const char *
__lsan_default_suppressions(void)
{
	return "leak:strbuf_append\nleak:libconfig_yylex";
}
