/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Changes one setting in the text of a configuration file and keeps every other byte. libconfig's
 * own writer would drop the comments. A key is "name" or "group.name", and a literal is a value as
 * it is written, such as 9000 or "10.0.0.1/24" with its quotes. The text must be valid.
 */
#pragma once

/* NULL if the key is not set. */
const char *config_edit_get(const char *text, const char *key);

/* Returns the new text. A literal of NULL removes the setting. */
const char *config_edit_set(const char *text, const char *key, const char *literal);

/* Removes the group of this name if it holds nothing, not even a comment. */
const char *config_edit_drop_empty(const char *text, const char *group);
