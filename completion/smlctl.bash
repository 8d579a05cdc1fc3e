# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash
# Completes smlctl, smld, sml-perf and sml-local. Commands and options come from their --help.

_sml_complete() {
	local program=$1 word=$2 previous=$3 command='' words='' i
	if [[ ${program##*/} == smlctl ]]; then
		for ((i = 1; i < COMP_CWORD; i++)); do
			# Bash splits --socket=PATH into three words.
			if [[ ${COMP_WORDS[i]} != [-=]* && ! ${COMP_WORDS[i - 1]} =~ ^(--socket|=)$ ]]; then
				command=${COMP_WORDS[i]}
				break
			fi
		done
	fi
	local help
	help=$("$program" ${command:+"$command"} --help 2>/dev/null)
	if [[ $word == -* ]]; then
		words=$(grep -oE -- '--[a-z][a-z_-]*' <<<"$help" | sort -u)
	elif [[ $previous == -* ]] && grep -qE -- "(^| )$previous(, --[a-z_-]+)? [A-Z]" <<<"$help"; then
		words='' # an option's value: the shell offers files
	elif [[ $command == setup ]]; then
		words=$(cd /sys/class/net && printf '%s\n' */device | sed -n 's|^\([[:alnum:]_.-]*\)/.*|\1|p')
	elif [[ ${program##*/} == smlctl && -z $command ]]; then
		words=$(awk '/^  [a-z]/ { print $1 }' <<<"$help")
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _sml_complete smlctl smld sml-perf sml-local
