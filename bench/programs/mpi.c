/* SPDX-License-Identifier: Apache-2.0 */
/*
 * mpi BYTES:WARMUP:ITERATIONS...: times Open MPI's in-place f32 sum as sml-perf times sml's, and
 * prints each iteration's mean time over the ranks.
 */
#include "timing.h"

#include <mpi.h>

#define ALONE_BYTES (1 << 20) /* from this size on, ranks meet around each call */

static _Noreturn void
fail(const char *reason)
{
	fprintf(stderr, "%s\n", reason);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

static double
time_one_call(float *data, int count, int rank)
{
	int alone = count * sizeof(*data) >= ALONE_BYTES;

	for (int i = 0; i < count; i++)
		data[i] = (float)(rank + 1);
	if (alone)
		MPI_Barrier(MPI_COMM_WORLD);

	double start = MPI_Wtime();

	MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);

	double seconds = MPI_Wtime() - start;

	if (alone)
		MPI_Barrier(MPI_COMM_WORLD);
	return seconds;
}

static void
measure(const struct work *work, int rank, int size)
{
	int count = (int)(work->bytes / sizeof(float)), iterations = work->iterations;
	int expected = size * (size + 1) / 2;
	float *data = calloc(count, sizeof(*data));
	double *seconds = calloc(iterations, sizeof(*seconds));
	char version[32];

	if (data == NULL || seconds == NULL)
		fail("out of memory");
	for (int i = 0; i < work->warmup; i++)
		time_one_call(data, count, rank);
	for (int i = 0; i < iterations; i++)
		seconds[i] = time_one_call(data, count, rank) / size;
	for (int i = 0; i < count; i++)
		if (data[i] != (float)expected)
			fail("Open MPI's sum is wrong");
	MPI_Allreduce(MPI_IN_PLACE, seconds, iterations, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	snprintf(version, sizeof(version), "Open MPI %d.%d.%d", OMPI_MAJOR_VERSION,
		 OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
	if (rank == 0)
		work_print(work, version, seconds);
	free(seconds);
	free(data);
}

int
main(int argc, char **argv)
{
	int rank;
	int size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int i = 1; i < argc; i++) {
		struct work work;

		if (!work_parse(argv[i], &work))
			fail("usage: mpi BYTES:WARMUP:ITERATIONS...");
		measure(&work, rank, size);
	}
	return MPI_Finalize();
}
