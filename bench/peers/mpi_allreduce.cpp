// MPI's own all-reduce. Prints the median time of one sum.
// Usage: mpirun -n N bench_mpi_allreduce BYTES SUMS

#include <mpi.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

int main(int count, char** arguments) {
  if (count != 3) return 2;
  MPI_Init(nullptr, nullptr);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::vector<float> values(std::stoul(arguments[1]) / sizeof(float));
  std::vector<double> seconds(std::stoul(arguments[2]));
  for (double& taken : seconds) {
    std::ranges::fill(values, 1.0F);
    MPI_Barrier(MPI_COMM_WORLD);
    const double began = MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    taken = MPI_Wtime() - began;
  }
  MPI_Finalize();
  if (values.back() != static_cast<float>(ranks)) return 1;
  std::ranges::sort(seconds);
  if (rank == 0) std::cout << R"({"exchange_ms": )" << 1e3 * seconds.at(seconds.size() / 2) << "}\n";
}
