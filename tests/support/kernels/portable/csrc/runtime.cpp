#include <omp.h>

#include <charconv>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <future>
#include <iomanip>
#include <iostream>
#include <regex>
#include <sstream>

std::string use_the_runtime(const std::string& folder) {
  std::stringstream out;
  out << std::regex_replace("a12b", std::regex("[0-9]+"), "#");

  char digits[32];
  out << ' ' << std::string(digits, std::to_chars(digits, digits + 32, 0.1 + 0.2).ptr);
  out << ' ' << std::fixed << std::setprecision(2) << 1.5;

  const auto file = std::filesystem::path(folder) / "made" / "file";
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file) << "12345";
  out << ' ' << std::filesystem::file_size(file);
  try {
    out << std::filesystem::file_size(file / "nothing");
  } catch (const std::filesystem::filesystem_error& error) {
    // Categories compare by address, so a private copy of one would give 0.
    out << ' ' << (error.code() == std::errc::not_a_directory);
  }

  try {
    std::async(std::launch::async, [] { throw std::out_of_range("crossed"); }).get();
  } catch (const std::logic_error& error) {
    out << ' ' << error.what();
  }

  int threads = 0;
#pragma omp parallel num_threads(3) reduction(+ : threads)
  threads += omp_in_parallel();
  out << ' ' << threads;

  std::cout << "printed " << 2.5 << std::endl;
  return out.str();
}

void fail() { std::rethrow_exception(std::make_exception_ptr(std::runtime_error("thrown"))); }
