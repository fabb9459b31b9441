// Builds a mesh, and a table of each point's neighbours.
#include <array>
#include <cstdio>
#include <vector>

struct Mesh {
    std::vector<std::array<double, 3>> points;
    std::vector<std::vector<int>> neighbours;

    void load(int count) {
        points.resize(count);
    }

    void connect() {
        neighbours.resize(points.size());
        for (int i = 0; i < int(points.size()); i++)
            neighbours[i].assign(26, i);
    }
};

int main() {
    Mesh mesh;
    mesh.load(6'000'000);
    mesh.connect();
    std::printf("%zu points\n", mesh.neighbours.size());
}
