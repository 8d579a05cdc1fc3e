/* SPDX-License-Identifier: Apache-2.0 */
/* What the af_packet driver leaves undone on its sockets. */
#pragma once

#include "flow/frame.h"

/* Has the kernel copy only the station's frames to the socket, or none at all. */
void af_packet_tune(int socket, const struct station *station);
void af_packet_mute(int socket);

/* Finds and tunes the socket of each queue. */
bool af_packet_adopt(int *sockets, uint32_t queues, const struct station *station);

/* Frames that found the ring full since the last call. Also clears the error of a link gone down.
 */
uint64_t af_packet_take_missed(int socket);

/*
 * The driver counts frames as sent once they are in the ring, and leaves them there if the kernel
 * pushed back. This offers them again, and returns whether some are still waiting.
 */
bool af_packet_resume(int socket);
bool af_packet_was_pushed_back(int error_number);
